export const unknown = '–';

export const count = (n) => (n == null ? unknown : Math.round(n).toLocaleString('en-US'));

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

export const short = (n) => n.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 });

export const rate = (n) => (n == null ? unknown : `${Math.abs(n) < 10 ? Number(n.toPrecision(2)) : count(n)}/s`);

export const percent = (share) => `${(share * 100).toLocaleString('en-US', { maximumFractionDigits: 1 })}%`;

export function duration(seconds) {
  if (seconds == null) return unknown;
  if (seconds === 0) return '0s';
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds < 0.01 ? 2 : 3))}ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  if (seconds < 59.5) return `${Math.round(seconds)}s`;
  const [unit, per, large, small] = seconds < 3599.5 ? [1, 60, 'm', 's'] : seconds < 86370 ? [60, 60, 'h', 'm'] : [3600, 24, 'd', 'h'];
  const n = Math.round(seconds / unit);
  return `${count(Math.floor(n / per))}${large}${n % per ? ` ${n % per}${small}` : ''}`;
}

export function bytes(n) {
  if (n == null) return unknown;
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  let i = 0;
  for (; n >= 1023.5 && i < units.length - 1; i++) n /= 1024;
  return `${Number(n.toFixed(n < 100 ? 1 : 0))} ${units[i]}`;
}

// Times are in UTC, as in the commands' output, so that a team in several zones reads the same ones.
export const clock = (t) => new Date(t).toISOString().slice(11, 19);

export const moment = (t) => new Date(t).toISOString().slice(0, 19).replace('T', ' ');

export const sentence = (s) => s.charAt(0).toUpperCase() + s.slice(1) + (/[.?!:]$/.test(s) ? '' : '.');
