// All of the page is built here, and a string only ever becomes a text node: no record can become markup.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith('on')) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value === true ? '' : value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((c) => c != null && c !== false && c !== '');

// h('p.note', {id: 'x'}, 'text') is an element with classes, attributes and children.
export function h(tag, ...children) {
  const [name, ...classes] = tag.split('.');
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const node = build(document.createElement(name), attributes, children);
  if (classes.length) node.classList.add(...classes.filter(Boolean));
  return node;
}

export const svg = (name, attributes, ...children) =>
  build(document.createElementNS('http://www.w3.org/2000/svg', name), attributes, children);

// patch gives parent these children, and touches only what differs, so that
// focus and a selection that is being copied outlast each second's update.
export function patch(parent, ...children) {
  const wanted = present(children).map((c) => (c instanceof Node ? c : document.createTextNode(c)));
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== next.data) old.data = next.data;
    } else {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      old.onclick = next.onclick;
      patch(old, ...next.childNodes);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export const card = (title, ...children) => h('section.card', h('h2', title), ...children);

export const notice = (tone, title, ...children) => h(`div.notice.${tone}`, h('strong', title), ' ', ...children);

// command folds only at its spaces: a flag that is split at a hyphen is misread.
export const command = (line) => h('pre.command', line.split(' ').map((word, i) => [i > 0 && ' ', h('span', word)]));

export const tile = (label, value, note, tone = '') =>
  h(`div.tile.${tone}`, h('div.label', label), h('div.value', value), h('div.note', note));

// table takes its columns' titles; one that begins with # holds numbers. At phone width, a row is a block.
export function table(columns, rows) {
  const kind = (i) => (columns[i].startsWith('#') ? '.number' : '');
  const title = (i) => columns[i].replace('#', '');
  return h('table.rows',
    h('thead', h('tr', columns.map((_, i) => h(`th${kind(i)}`, { scope: 'col' }, title(i))))),
    h('tbody', rows.map((row) => h('tr', row.map((cell, i) => h(`td${kind(i)}`, { 'data-label': title(i) }, cell))))));
}

export const field = (label, attributes, hint) =>
  h('label.field', h('span', label), h('input', { autocomplete: 'off', spellcheck: 'false', ...attributes }), hint && h('small', hint));

// bar draws parts, each a [class, share of the whole], side by side. No part that exists is too thin to see.
export function bar(label, parts) {
  const widths = parts.map(([, share]) => (share > 0 ? Math.max(share * 100, 0.5) : 0));
  const scale = 100 / Math.max(100, widths.reduce((a, b) => a + b, 0));
  let x = 0;
  return svg('svg', { class: 'bar', role: 'img', 'aria-label': label }, parts.map(([name], i) => {
    const rect = svg('rect', { class: name, x: `${x}%`, width: `${widths[i] * scale}%`, height: '100%' });
    x += widths[i] * scale;
    return rect;
  }));
}

// remembered reads or writes a browser's storage, which a strict browser may refuse.
export function remembered(storage, key, value) {
  try {
    if (value !== undefined) window[storage].setItem(key, value);
    return window[storage].getItem(key);
  } catch {
    return value ?? null;
  }
}
