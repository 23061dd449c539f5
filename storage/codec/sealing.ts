// Hides cursors, page tokens and ids from whoever holds them. Equal texts seal alike, so that they can still be compared.
import { Buffer } from "node:buffer";
import { createCipheriv, createDecipheriv, createHash, createHmac } from "node:crypto";
import { assert } from "../errors.ts";
import { SEALED } from "./sealed.ts";

const NONCE_BYTES = 12;
const TAG_BYTES = 16;
/** An alias is one block of the cipher: a stem, and then a number. */
const BLOCK_BYTES = 16;
const STEM_BYTES = 10;
/** Deno 2.5 refuses null. */
const NO_IV = new Uint8Array();

/** One of a series of things that differ only in a number. */
export interface Numbered {
  readonly stem: Uint8Array;
  readonly number: number;
}

export function stemOf(series: string): Uint8Array {
  return createHash("sha256").update(series).digest().subarray(0, STEM_BYTES);
}

/** A secret of its own for each `purpose`, as base64url. */
export function deriveKey(secret: string, purpose: string): string {
  return createHmac("sha256", secret).update(purpose).digest("base64url");
}

export class Sealer {
  #cipherKey: Buffer | undefined;
  #aliasCipher: ReturnType<typeof createCipheriv> | undefined;
  /** A follower comes back with the cursor that it was given last. */
  #last: { readonly token: string; readonly sealed: string } | undefined;

  constructor(private readonly key: string) {}

  /** `token` is base64url, and so is the result. The nonce comes from the token, so only equal tokens share one. */
  seal(token: string): string {
    if (this.#last?.token === token) return this.#last.sealed;
    const nonce = Buffer.from(deriveKey(this.key, `nonce ${token}`), "base64url").subarray(0, NONCE_BYTES);
    const cipher = createCipheriv("aes-256-gcm", this.#keyBytes, nonce);
    const hidden = Buffer.concat([cipher.update(Buffer.from(token, "base64url")), cipher.final()]);
    const sealed = SEALED + Buffer.concat([nonce, cipher.getAuthTag(), hidden]).toString("base64url");
    this.#last = { token, sealed };
    return sealed;
  }

  /** Undefined unless this key sealed it. */
  open(sealed: string): string | undefined {
    if (this.#last?.sealed === sealed) return this.#last.token;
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

  /** Text that stands for each, and tells nothing of it. No two blocks are alike, so they need no chaining. */
  aliasesOf(items: readonly Numbered[]): string[] {
    const blocks = Buffer.alloc(items.length * BLOCK_BYTES);
    items.forEach(({ stem, number }, nth) => {
      blocks.set(stem, nth * BLOCK_BYTES);
      blocks.writeUIntBE(number, nth * BLOCK_BYTES + STEM_BYTES, BLOCK_BYTES - STEM_BYTES);
    });
    this.#aliasCipher ??= createCipheriv("aes-256-ecb", this.#derived("alias"), NO_IV);
    const hex = this.#aliasCipher.update(blocks).toString("hex");
    assert(hex.length === 2 * blocks.length, "the cipher has held a block back");
    return items.map((_, nth) => hex.slice(2 * nth * BLOCK_BYTES, 2 * (nth + 1) * BLOCK_BYTES));
  }

  #derived(purpose: string): Buffer {
    return Buffer.from(deriveKey(this.key, purpose), "base64url");
  }

  get #keyBytes(): Buffer {
    return this.#cipherKey ??= this.#derived("cipher");
  }
}
