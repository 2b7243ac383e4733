// Rows by URI, as the lines of a tree. No I/O.

import type { Row } from "./traffic.js";

export interface Line {
  uri: string;
  name: string;
  depth: number;
  hasChildren: boolean;
  /** With all below it. */
  perSecond: number;
  /** How many URIs at or below it are overdue. */
  overdue: number;
}

interface Node {
  children: Map<string, Node>;
  perSecond: number;
  overdue: number;
}

const order = new Intl.Collator("en", { numeric: true });

/** Keeps the URIs that hold every word of the filter, in any case. A filter opens all folders. */
export function lines(rows: Row[], filter: string, collapsed: ReadonlySet<string>): Line[] {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  const empty = (): Node => ({ children: new Map(), perSecond: 0, overdue: 0 });
  const root = empty();
  for (const row of rows) {
    if (!words.every((word) => row.uri.toLowerCase().includes(word))) continue;
    let node = root;
    for (const name of row.uri.slice(1).split("/")) {
      const child = node.children.get(name) ?? empty();
      node.children.set(name, child);
      node = child;
      node.perSecond += row.perSecond;
      node.overdue += Number(row.isOverdue);
    }
  }
  const below = (parent: Node, prefix: string, depth: number): Line[] =>
    [...parent.children]
      .sort(([a], [b]) => order.compare(a, b) || (a < b ? -1 : 1))
      .flatMap(([name, node]) => {
        const [uri, { perSecond, overdue, children }] = [`${prefix}/${name}`, node];
        const line = {
          uri,
          name: name || "/",
          depth,
          hasChildren: children.size > 0,
          perSecond,
          overdue,
        };
        const isOpen = words.length > 0 || !collapsed.has(uri);
        return isOpen ? [line, ...below(node, uri, depth + 1)] : [line];
      });
  return below(root, "", 0);
}
