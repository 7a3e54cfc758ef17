// The parts of the top bar that an operator's page and a tenant's both have.

import { h } from './dom.js';
import { sentence } from './format.js';
import { redraw } from './route.js';
import { caller, isTenant, signOut, token } from './session.js';

const THEME = 'centrifuge.theme';
const LINK_TONES = { live: 'good', waiting: 'warn', offline: 'bad' };
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(THEME) ?? '';

const otherTheme = () =>
  ((root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches) ? 'light' : 'dark');

function switchTheme() {
  root.dataset.theme = otherTheme();
  localStorage.setItem(THEME, root.dataset.theme);
  redraw();
}

export const skipButton = h('button.skip', { onclick: () => document.getElementById('main').focus() }, 'Skip to the content');
export const logo = h('img', { src: 'assets/logo.svg', alt: '', width: 24, height: 24 });

export function controls(link) {
  return [
    link && h(`span.live.${LINK_TONES[link]}`, sentence(link)),
    token() && (caller || isTenant) && h('button.quiet', { id: 'sign-out', onclick: signOut }, 'Sign out'),
    h('button.quiet.theme', { id: 'theme', onclick: switchTheme, 'aria-label': `Use the ${otherTheme()} theme`, title: `Use the ${otherTheme()} theme` },
      h('svg', { viewBox: '0 0 16 16', width: 16, height: 16 }, h('circle', { cx: 8, cy: 8, r: 6.25 }), h('path', { d: 'M8 2a6 6 0 0 1 0 12z' }))),
  ];
}
