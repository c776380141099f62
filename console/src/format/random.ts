export function base64Url(bytes: Uint8Array): string {
  return btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
}

/** 256 bits. `crypto.randomUUID` is missing on a page served without TLS. */
export function randomWord(): string {
  return base64Url(crypto.getRandomValues(new Uint8Array(32)));
}
