// The page's elements. Whatever comes from the bus is set as text, never as markup.

import { byDirection, indented, type Shown } from "../text.js";

export function element<Kind extends Element>(id: string, kind: new () => Kind): Kind {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no #${id}`);
}

/** Leaves unchanged text alone, so that a screen reader does not say it again. */
export function show(target: string | Element, text: string): void {
  const found = typeof target === "string" ? element(target, Element) : target;
  if (found.textContent === text) return;
  const isolate = (textContent: string): Node =>
    Object.assign(document.createElement("bdi"), { textContent });
  const parts = byDirection(text).map((part, index) => (index % 2 === 1 ? isolate(part) : part));
  found.replaceChildren(...parts.filter((part) => part !== ""));
}

/** The style sheet draws a label ahead of the text, where no text from the bus can pass for it. */
export function label(target: Element, ...words: (string | false | undefined)[]): void {
  const text = words.filter(Boolean).join(" ");
  if (text === "") target.removeAttribute("data-label");
  else if (target.getAttribute("data-label") !== text) target.setAttribute("data-label", text);
}

export function showBody(id: string, body: Shown | undefined): void {
  show(id, indented(body?.text ?? ""));
  label(element(id, Element), body?.form);
}

export function showCells(cells: Iterable<Element>, texts: readonly (string | undefined)[]): void {
  Array.from(cells).forEach((cell, index) => show(cell, texts[index] ?? ""));
}

/** Gives the parent one child for each item, and keeps those that are there. */
export function drawChildren<Item>(
  [parentId, templateId]: [string, string],
  items: readonly Item[],
  drawChild: (child: HTMLElement, item: Item, index: number) => void,
): void {
  const parent = element(parentId, Element);
  for (let count = parent.childElementCount; count < items.length; count++)
    parent.append(
      ...document.importNode(element(templateId, HTMLTemplateElement).content, true).children,
    );
  Array.from(parent.children).forEach((child, index) => {
    const item = items[index];
    if (item === undefined) child.remove();
    else drawChild(child as HTMLElement, item, index);
  });
}
