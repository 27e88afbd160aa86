// The frame around the pages: signing in, the navigation, and which page an address means.

import { me, refresh, signIn } from "./api.js";
import { h, route, show } from "./dom.js";
import { words } from "./format.js";
import { leaveFor, providers, returned } from "./login.js";
import { access } from "./pages/access.js";
import { activity } from "./pages/activity.js";
import { audit } from "./pages/audit.js";
import { datasets } from "./pages/datasets.js";
import { files } from "./pages/files.js";
import { lake } from "./pages/lake.js";
import { failure, field, form, icon, input, later } from "./parts.js";

const PAGES = { lake, datasets, files, access, activity, audit };

const brand = () => h("div", { class: "brand" }, h("img", { src: "icon.svg", alt: "" }), "lakegate");

function showSignIn(trouble) {
  async function enter({ username, password }) {
    await signIn(username.trim(), password.trim());
    showConsole();
  }
  const accessKey = input("username", { required: true, autocomplete: "username" });
  const secretKey = input("password", { required: true, autocomplete: "current-password", type: "password" });
  const company = h("div");
  const offer = ({ name }) => form(`Continue with ${name}`, () => leaveFor(name));
  providers().then(
    (all) => show(company, all.map(offer)),
    (error) => show(company, failure(error)),
  );
  const panel = h(
    "div",
    { class: "card" },
    brand(),
    h("h1", null, "Sign in to your lake"),
    trouble && failure(trouble),
    company,
    h("p", { class: "muted" }, "Use any key pair. You will see what it is granted, and nothing else."),
    form("Sign in", enter, field("Access key", accessKey), field("Secret key", secretKey)),
    h("p", { class: "detail" }, "The secret never leaves this tab, and is forgotten when you reload or close it."),
  );
  show(document.body, h("main", { class: "sign-in" }, panel));
  accessKey.focus();
}

function showConsole() {
  const main = h("main", { tabindex: -1 });
  const links = Object.keys(PAGES).map((name) => h("a", { href: route(name) }, icon(name), words(name)));
  const signOut = h("button", { type: "button", onclick: () => location.reload() }, "Sign out");
  const account = h("footer", null, h("strong", null, me.principal), h("span", null, `s3://${me.bucket}`), signOut);
  const skip = h("button", { type: "button", class: "skip", onclick: () => main.focus() }, "Skip to the page");
  const side = h("aside", null, skip, brand(), h("nav", { "aria-label": "Pages" }, links), account);
  show(document.body, h("div", { class: "frame" }, side, main));

  function turn() {
    const [, asked, query] = /^#\/(\w+)\??(.*)/.exec(location.hash) ?? [];
    const name = Object.hasOwn(PAGES, asked) ? asked : "lake";
    document.title = `${words(name)} · lakegate`;
    document.querySelector("dialog")?.close();
    for (const link of links) link.ariaCurrent = link.hash === route(name) ? "page" : null;
    // Grants can change at any time, so each page starts by asking what this key may do now.
    show(
      main,
      later(() => refresh().then(() => PAGES[name](Object.fromEntries(new URLSearchParams(query))))),
    );
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  onhashchange = turn;
  // A link to what is already shown loads it afresh.
  main.parentNode.addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && turn());
  turn();
}

addEventListener("signout", ({ detail }) => {
  onhashchange = null;
  showSignIn(detail);
});

try {
  const session = await returned();
  if (session) await signIn(session.access_key, session.secret_key, session.session_token);
  if (session) showConsole();
  else showSignIn();
} catch (error) {
  showSignIn(error);
}
