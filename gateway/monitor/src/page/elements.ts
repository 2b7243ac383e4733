// The page's elements. Whatever comes from the bus is set as text, never as markup.

export function element<Kind extends Element>(id: string, kind: new () => Kind): Kind {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no #${id}`);
}

/** Leaves unchanged text alone, so that a screen reader does not say it again. */
export function show(target: string | Element, text: string): void {
  const found = typeof target === "string" ? element(target, Element) : target;
  if (found.textContent !== text) found.textContent = text;
}

/** Gives the parent one child for each item, and keeps those that are there. */
export function drawChildren<Item>(
  [parentId, templateId]: [string, string],
  items: readonly Item[],
  drawChild: (child: HTMLElement, item: Item, index: number) => void,
): void {
  const parent = element(parentId, HTMLElement);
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
