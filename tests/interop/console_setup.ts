// Opens the console in real Chromium, against a real server.
import { serve } from "../../http/serve.ts";
import { Sandbox } from "../cli/harness.ts";
import { assert } from "../support/assert.ts";
import { launchBrowser } from "./browser.ts";

export const HOSTILE = `<img src=x onerror="document.title='owned'"><script>document.title='owned'</script>'"&amp;`;

/** Disposal fails if the page threw, broke its policy, asked another origin for anything or put the token in a URL. */
export async function openConsole({ token }: { token?: string } = {}) {
  const box = new Sandbox();
  const server = await serve({ port: 0, kv: ":memory:", lake: box.path("lake"), token, log: "off" });
  const { url } = server;
  const browser = await launchBrowser();
  const page = await browser.newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource")) {
      faults.push(message.text());
    }
  });
  page.on("request", (request) => {
    const asked = request.url();
    const isOwn = new URL(asked).origin === new URL(request.isNavigationRequest() ? asked : page.url()).origin;
    if (!isOwn || (token && asked.includes(token))) faults.push(asked);
  });
  await page.goto(url);
  return {
    box,
    server,
    url,
    page,
    db: server.db,
    open: (hash: string) => page.goto(`${url}/${hash}`),
    card: (name: string) => page.getByRole("region", { name, exact: true }),
    column: (index: number) => page.locator(`.sheet tbody td:nth-child(${index})`).allTextContents(),
    focused: () => page.locator(":focus").textContent(),
    async signIn(typed: string) {
      await page.getByLabel("Token").fill(typed);
      await page.keyboard.press("Enter");
    },
    async [Symbol.asyncDispose]() {
      await browser.close();
      await server.close();
      await box[Symbol.asyncDispose]();
      assert.deepEqual(faults, []);
    },
  };
}
