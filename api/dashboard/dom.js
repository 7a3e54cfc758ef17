// Views describe elements, and `render` changes only what differs, so focus, typing and selections survive a refresh.
// Strings only ever become text nodes or attribute values: users' markup stays text.

const SVG = 'http://www.w3.org/2000/svg';
const described = new WeakMap();

/** `h('td.number.muted', {title}, ...children)`. A `key` keeps an element with its row when rows move. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const given = rest[0]?.constructor === Object && !rest[0].tag ? rest.shift() : {};
  const { key, ...props } = given;
  if (classes.length > 0) props.class = classes.join(' ');
  return { tag, key, props, children: rest };
}

export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  // Moving an element takes its focus away.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function patchChildren(parent, children) {
  const identity = (child, index) => `${child?.tag ?? '#text'} ${child?.key === undefined ? index : `=${child.key}`}`;
  // An absent child still takes up its place, so the ones after it keep their elements when it appears.
  const wanted = children.flat(Infinity).map((child, index) => ({ child, id: identity(child, index) }))
    .filter(({ child }) => child !== null && child !== undefined && child !== false && child !== '');
  const ids = new Set(wanted.map(({ id }) => id));
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const id = described.get(node)?.id;
    if (ids.has(id) && !kept.has(id)) kept.set(id, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const { child, id } of wanted) {
    const node = kept.get(id) ?? create(child, parent);
    kept.delete(id);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    patch(node, child);
    described.set(node, { id, props: child.props });
  }
}

function create(child, parent) {
  if (!child.tag) return document.createTextNode('');
  const drawn = child.tag === 'svg' || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function patch(node, child) {
  if (!child.tag) {
    if (node.data !== String(child)) node.data = String(child);
    return;
  }
  // Children first: a list can take a value only once it has its options.
  patchChildren(node, child.children);
  const before = described.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) setProp(node, name, child.props[name]);
  }
}

function setProp(node, name, value) {
  if (name.startsWith('on')) node[name] = value ?? null;
  else if (name === 'value' && node.matches('input, select')) {
    if (node !== document.activeElement) node.value = value ?? '';
  } else if (value === undefined || value === null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? '' : value);
}
