// How every page shows the parts of a record. Each part is a "shown" of the API: its form, text, size and cut.
import { h } from './dom.js';
import { bytes, count, sentence } from './format.js';

export const facts = (pairs) => h('dl', pairs.filter(Boolean).map(([name, value]) => [h('dt', name), h('dd', value)]));

const absent = (part) => part.size === 0 && h('i.note', part.form === 'null' ? 'null' : 'empty');

// spaced marks each space, since "A17 " and "A17" are different keys. What is copied is still the text itself.
export const spaced = (text) => h('code.bytes', text.split(/( )/).map((piece) => (piece === ' ' ? h('span.space', ' ') : piece)));

export const showKey = (key) => absent(key) || [spaced(key.text), key.cut && '…'];

const showHeader = (value) => absent(value) || [
  h(value.text.includes('\n') ? 'pre.lines' : 'code.bytes', value.text, value.cut && '…'),
  value.cut && h('p.note', `This is the start of ${bytes(value.size)}.`),
];

// recordFacts are a record's key, time and headers, for facts.
export const recordFacts = (record) => [
  ['Key', showKey(record.key)], ['Time', record.timestamp ?? h('i.note', 'none')],
  ...record.headers.map((header) => ['Header', [spaced(header.key), ': ', showHeader(header.value)]]),
  record.more_headers > 0 && ['Header', `and ${count(record.more_headers)} more`],
];

// valueCard shows a value. onDownload, if given, saves the whole of it.
export const valueCard = (title, value, onDownload) => h('section.card',
  h('div.spread', h('h2', title, h('small', ` ${value.form}, ${bytes(value.size)}`)),
    onDownload && value.size > 0 && h('button', { type: 'button', onclick: onDownload }, 'Download')),
  value.note && h('p.note', sentence(value.note)),
  absent(value) || h('pre.value', { tabindex: 0 }, value.text),
  value.cut && h('p.note', 'This is only its start.', onDownload && ' Download it for all of its bytes.'));

// An error is stored on one line: with its line ends as escapes, or, if it came by HTTP, as spaces. These are the signs of a stack trace in it.
const indentedLine = /\\n(\\t| {2})/;
const frame = / (?=at (?:[\w$<>/-]+\.)+[\w$<>]+ ?\(|Caused by: )/g;

export function showError(error) {
  const lines = indentedLine.test(error) ? error.replaceAll(/(?:\\r)?\\n((?:\\t)*)/g, (_, tabs) => `\n${'\t'.repeat(tabs.length / 2)}`)
    : error.replaceAll(frame, (_, at) => (error.startsWith(' at ', at) ? '\n\t' : '\n'));
  return h(lines === error ? 'code.bytes' : 'pre.lines', lines);
}
