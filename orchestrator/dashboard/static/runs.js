// Keeps the Runs page up to date. It fetches the same URL again, and replaces the parts that have changed.
"use strict";

(() => {
  const POLL_MILLISECONDS = 2000;
  const previousMarkup = new Map([...document.querySelectorAll("[data-live]")].map(part => [part.id, part.innerHTML]));

  // The URL omits any user name and password, which fetch refuses.
  const fetchText = async path => (await fetch(location.origin + path, {signal: AbortSignal.timeout(30000)})).text();

  async function loadOutput(details) {
    const output = details.querySelector("[data-source]");
    if (details.open && output && !output.textContent) output.textContent = await fetchText(output.dataset.source);
  }

  function replacePart(part, update) {
    const openStates = new Map([...part.querySelectorAll("details")].map(details => [details.dataset.key, details.open]));
    previousMarkup.set(part.id, update.innerHTML);
    part.replaceChildren(...update.childNodes);
    for (const details of part.querySelectorAll("details")) {
      details.open = openStates.get(details.dataset.key) ?? details.open;
      loadOutput(details);
    }
  }

  async function updatePage() {
    const text = await fetchText(location.pathname + location.search);
    const page = new DOMParser().parseFromString(text, "text/html");
    const selection = getSelection();
    for (const part of document.querySelectorAll("[data-live]")) {
      const update = page.getElementById(part.id);
      const isBeingCopied = !selection.isCollapsed && selection.containsNode(part, true);
      if (update.innerHTML !== previousMarkup.get(part.id) && !isBeingCopied) replacePart(part, update);
    }
  }

  async function poll() {
    if (!document.hidden) {
      document.getElementById("disconnected").hidden = await updatePage().then(() => true, () => false);
    }
    setTimeout(poll, POLL_MILLISECONDS);
  }

  document.addEventListener("toggle", event => loadOutput(event.target), true);
  document.addEventListener("submit", event => {
    const question = event.submitter?.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });
  document.querySelectorAll("details").forEach(loadOutput);
  setTimeout(poll, POLL_MILLISECONDS / 2);
})();
