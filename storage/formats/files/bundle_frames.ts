// The frames of a bundle of files, for the client that writes one. bundle.ts describes and reads it.
export const BUNDLE_MAGIC = "\0Freshet files 1\n";
export const FRAME = { end: 0, file: 1, data: 2, remark: 3 } as const;
export const FRAME_HEADER_BYTES = 5;

export function frameHeader(kind: number, length: number): Uint8Array<ArrayBuffer> {
  const header = new Uint8Array(FRAME_HEADER_BYTES);
  header[0] = kind;
  new DataView(header.buffer).setUint32(1, length, true);
  return header;
}
