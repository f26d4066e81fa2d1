// Someone at a browser of their own.

import assert from "node:assert/strict";
import { type Browser, chromium, type Locator, type Page } from "playwright-core";
import { PASSWORD } from "../oauth/sdk-server.ts";
import { setting } from "../support/process.ts";
import type { Company } from "./providers.ts";

/** It resolves no name but `localhost`, since oidc-provider's pages ask for a font from outside. */
export const launchChromium = (): Promise<Browser> =>
  chromium.launch({
    executablePath: setting("CHROMIUM"),
    args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"],
  });

export class Person {
  readonly user: string;
  readonly page: Page;
  /** The address and HTML of each page that they have come to. */
  readonly seen: string[] = [];
  readonly #company: Company;
  readonly #complaints: string[] = [];

  private constructor(user: string, page: Page, company: Company) {
    this.user = user;
    this.page = page;
    this.#company = company;
    page.setDefaultTimeout(60_000);
    page.on("dialog", (dialog) => dialog.accept());
    page.on("console", (line) => /Content.Security.Policy/.test(line.text()) && this.#complaints.push(line.text()));
  }

  static async at(browser: Browser, company: Company, user: string): Promise<Person> {
    return new Person(user, await browser.newPage(), company);
  }

  /** Opens a page, by way of the provider if it leads there, and returns the text of where it ends. */
  async open(url: string): Promise<string> {
    await this.page.goto(url, { waitUntil: "domcontentloaded" });
    return this.#arrive();
  }

  /** The same for a button or a link. */
  async press(name: string): Promise<string> {
    const named = (role: "button" | "link") => this.page.getByRole(role, { name, exact: true });
    await this.#click(named("button").or(named("link")));
    return this.#arrive();
  }

  /** Allows the client whose sign-in this is. */
  readonly signIn = async (url: string): Promise<string> => {
    assert.match(await this.open(url), /Allow \w+ client to act as you\?.*a program on this computer/s);
    return this.press("Allow and sign in");
  };

  /** Follows the link in a refusal, and signs in to the Python SDK's server. */
  async connect(refusal: string): Promise<string> {
    const link = /http:\S+\/me\/connect\/\S+/.exec(refusal)?.[0];
    assert.ok(link, refusal);
    await this.open(link);
    await this.press("Connect");
    await this.page.getByLabel("User").fill(this.user);
    await this.page.getByLabel("Password").fill(PASSWORD);
    return this.press("Sign in");
  }

  async #click(target: Locator): Promise<void> {
    await Promise.all([this.page.waitForEvent("domcontentloaded"), target.click()]);
  }

  async #arrive(): Promise<string> {
    while (this.page.url().startsWith(`${this.#company.issuer}/`)) {
      await this.#click(await this.#company.fill(this.page, this.user));
    }
    this.seen.push(`${this.page.url()}\n${await this.page.content()}`);
    assert.deepEqual(this.#complaints, []);
    return this.page.locator("body").innerText();
  }
}
