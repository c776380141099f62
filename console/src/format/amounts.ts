type Decimal = string | number;

function inCurrency(amount: Decimal, currency: string, options: Intl.NumberFormatOptions): string {
  // Intl reads a decimal string exactly.
  return new Intl.NumberFormat(undefined, {
    style: "currency",
    currency,
    minimumFractionDigits: 2,
    signDisplay: "negative",
    ...options,
  }).format(amount as number);
}

/** To the cent, and finer below 1, where seconds of use would otherwise show as nothing. */
export function money(amount: Decimal, currency: string): string {
  const size = Math.abs(Number(amount));
  return inCurrency(amount, currency, { maximumFractionDigits: size >= 1 ? 2 : size >= 0.001 ? 4 : 6 });
}

/** Every digit, for prices and for rows that must add up. */
export function exactMoney(amount: Decimal, currency: string): string {
  return inCurrency(amount, currency, { maximumFractionDigits: 6 });
}

/** Rounded down, so that it never shows more than can be spent. */
export function funds(amount: Decimal, currency: string): string {
  return inCurrency(amount, currency, { maximumFractionDigits: 2, roundingMode: "floor" });
}

export function number(value: Decimal, digits = 1): string {
  return Number(value).toLocaleString(undefined, { maximumFractionDigits: digits });
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function bytes(size: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  return `${number(size / 1024 ** power)} ${units[power]}`;
}

export function mebibytes(size: number): string {
  return bytes(size * 2 ** 20);
}
