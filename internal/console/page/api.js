import { remembered } from './dom.js';

// The token goes in a header and never in a cookie, so no other site can make a browser send it.
let token = remembered('sessionStorage', 'token');

export function setToken(value) {
  token = remembered('sessionStorage', 'token', value);
}

const failure = (code, message) => Object.assign(new Error(message), { code });

async function call(path, options) {
  let response, body;
  try {
    const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
    response = await fetch(`api/v1/${path}`, { ...options, headers });
    body = await (response.ok && options.file ? response.blob() : response.json());
  } catch {
    throw failure('no_server', options.method
      ? 'The connection to spillway serve was lost, so this may or may not have been done. Check the timeline before you try again.'
      : 'Check your network, and in a terminal, that spillway serve is still running.');
  }
  if (!response.ok) throw failure(body.code, body.error ?? `The server answered ${response.status}.`);
  return body;
}

export function query(values) {
  const text = new URLSearchParams(Object.entries(values).filter(([, v]) => v != null && v !== '')).toString();
  return text && `?${text}`;
}

// get gives up after so many seconds, or when signal aborts, which also ends the server's work.
export const get = (path, values = {}, seconds = 10, signal) =>
  call(path + query(values), { signal: AbortSignal.any([AbortSignal.timeout(seconds * 1000), signal].filter(Boolean)) });

// save gives the browser a file to keep.
export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60e3);
}

// download saves an answer as a file. A plain link would not carry the token.
export const download = async (path, name) => save(await call(path, { file: true }), name);

// changes.settled is awaited after each change, so that no figure from before it is shown beside its result.
export const changes = { settled: async () => {} };

export async function post(path, body) {
  const answer = await call(path, { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify({ ...body, confirm: true }) });
  if (!body.dry_run) await changes.settled();
  return answer;
}

// at is a spill's place, both in the API and after the # of the page's address.
export const at = (spill, ...rest) => ['spills', ...[spill, ...rest].map(encodeURIComponent)].join('/');

// every calls work now, and again so many seconds after each call has ended, until signal aborts.
export async function every(seconds, signal, work) {
  while (!signal.aborted) {
    await work();
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  }
}
