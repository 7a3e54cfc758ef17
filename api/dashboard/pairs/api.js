// Where a source's pairs are in the API.

import { get } from '../api.js';

/** More than a source may have. */
const ALL = 1_000;

export const sourcePath = (source) => `sources/${encodeURIComponent(source)}`;
export const pairPath = ({ source, name }) => `${sourcePath(source)}/destinations/${encodeURIComponent(name)}`;
export const listPairs = (source) => get(`${sourcePath(source)}/destinations`, { limit: ALL });
