// A TCP relay in front of a server on loopback, which counts the connections that wait for a reply.
export function startRelay(serverPort: number) {
  const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const waiting = new Set<Deno.Conn>();
  const protocols = new Set<string>();

  async function copy(from: Deno.Conn, to: Deno.Conn, onChunk: (chunk: Uint8Array) => void) {
    const writer = to.writable.getWriter();
    for await (const chunk of from.readable) {
      onChunk(chunk);
      await writer.write(chunk);
    }
  }

  async function relay(accepted: Deno.Conn) {
    using client = accepted;
    try {
      using server = await Deno.connect({ hostname: "127.0.0.1", port: serverPort });
      const onRequest = (chunk: Uint8Array) => {
        waiting.add(client);
        const protocol = /^[A-Z]+ \S+ (\S+)\r\n/.exec(new TextDecoder().decode(chunk))?.[1];
        if (protocol) protocols.add(protocol);
      };
      // A chunked reply is over at its empty chunk. Any other is written whole.
      let isChunked = false;
      const onReply = (chunk: Uint8Array) => {
        const text = new TextDecoder().decode(chunk);
        if (text.startsWith("HTTP/")) isChunked = /^transfer-encoding: chunked/im.test(text);
        if (!isChunked || /(^|\n)0\r\n\r\n$/.test(text)) waiting.delete(client);
      };
      await Promise.race([copy(client, server, onRequest), copy(server, client, onReply)]);
    } finally {
      waiting.delete(client);
    }
  }

  // A connection that breaks, or that the server refuses, is closed, and the client sees that.
  (async () => {
    for await (const client of listener) relay(client).catch(() => {});
  })();
  const url = `http://127.0.0.1:${listener.addr.port}`;
  return { url, waiting, protocols, [Symbol.dispose]: () => listener.close() };
}
