import { h } from "../dom.js";
import { plural, shortID } from "../format.js";
import { card, microVMLink, searchLink, stateBadge } from "./widgets.js";

// deepest is as far as the tree is indented.
const deepest = 8;

// family draws the tree of forks that the server has listed, parents first.
export function family(vm) {
  const member = (relative) => h("li", { key: relative.id, "aria-level": relative.depth + 1, "aria-current": relative.id === vm.id && "true" },
    h("span.brief", { style: { paddingLeft: `${16 * Math.max(0, Math.min(relative.depth, deepest) - 1)}px` } },
      relative.depth > 0 && h("span.soft", { "aria-hidden": "true" }, "↳ "),
      relative.id === vm.id ? h("code", shortID(vm.id)) : microVMLink(relative.id),
      relative.name && ` ${relative.name}`),
    relative.forks > 0 && h("a.forks", { href: searchLink("parent:", shortID(relative.id)) }, plural(relative.forks, "fork")),
    stateBadge(relative));
  const alone = vm.parent ? "Its parent is no longer known, and it has no forks." : "It has no parent, and no forks.";
  return card("Family", null, vm.family.length > 1 ? h("ul.family", { tabindex: 0 }, vm.family.map(member)) : h("p.soft.padded", alone));
}
