// Hides cursors, page tokens and ids from whoever holds them. Equal texts seal alike, so that they can still be compared.
import { Buffer } from "node:buffer";
import { createCipheriv, createDecipheriv, createHmac } from "node:crypto";

/** No token that `encodeToken` makes starts with it, and neither does a time or a name for a place. */
const SEALED = "R";
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const ALIAS_LENGTH = 22;

/** A secret of its own for each `purpose`, as base64url. */
export function deriveKey(secret: string, purpose: string): string {
  return createHmac("sha256", secret).update(purpose).digest("base64url");
}

export function isSealed(text: unknown): text is string {
  return typeof text === "string" && text.startsWith(SEALED);
}

export class Sealer {
  #cipherKey: Buffer | undefined;

  constructor(private readonly key: string) {}

  /** `token` is base64url, and so is the result. The nonce comes from the token, so only equal tokens share one. */
  seal(token: string): string {
    const nonce = Buffer.from(deriveKey(this.key, `nonce ${token}`), "base64url").subarray(0, NONCE_BYTES);
    const cipher = createCipheriv("aes-256-gcm", this.#keyBytes, nonce);
    const hidden = Buffer.concat([cipher.update(Buffer.from(token, "base64url")), cipher.final()]);
    return SEALED + Buffer.concat([nonce, cipher.getAuthTag(), hidden]).toString("base64url");
  }

  /** Undefined unless this key sealed it. */
  open(sealed: string): string | undefined {
    const bytes = Buffer.from(sealed.slice(SEALED.length), "base64url");
    const hiddenStart = NONCE_BYTES + TAG_BYTES;
    if (bytes.length <= hiddenStart) return undefined;
    try {
      const decipher = createDecipheriv("aes-256-gcm", this.#keyBytes, bytes.subarray(0, NONCE_BYTES));
      decipher.setAuthTag(bytes.subarray(NONCE_BYTES, hiddenStart));
      return Buffer.concat([decipher.update(bytes.subarray(hiddenStart)), decipher.final()]).toString("base64url");
    } catch {
      return undefined;
    }
  }

  /** Stands for `text`, and cannot be turned back into it. */
  aliasOf(text: string): string {
    return deriveKey(this.key, `alias ${text}`).slice(0, ALIAS_LENGTH);
  }

  get #keyBytes(): Buffer {
    return this.#cipherKey ??= Buffer.from(deriveKey(this.key, "cipher"), "base64url");
  }
}
