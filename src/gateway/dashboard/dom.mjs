// Pages describe what they show with `h`, and `render` changes only what differs, so that focus,
// selection and typed text outlast each frame of the stream. A string only ever becomes a text node.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Props */
/** @typedef {View | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {{node: Element | Text, props: Props, children: Map<string, Shown>}} Shown */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Element, Map<string, Shown>>} */
const roots = new WeakMap();

/** A class, so that no JSON from a function can pass for an element. */
export class View {
  /**
   * @param {string} tag
   * @param {Props} props
   * @param {Child[]} children
   */
  constructor(tag, props, children) {
    this.tag = tag;
    this.props = props;
    this.children = children;
  }
}

/**
 * Describes an element. `key` tells it from its siblings, and `on…` is a handler.
 * @param {string} tag With its classes, as in `td.number.dim`.
 * @param {Props} [props]
 * @param {Child[]} children
 * @returns {View}
 */
export function h(tag, props = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  if (props.class) classes.push(String(props.class));
  return new View(
    name,
    { ...props, class: classes.join(" ") || null },
    children,
  );
}

/**
 * @param {Element} root
 * @param {Child} view
 */
export function render(root, view) {
  roots.set(root, patchChildren(root, roots.get(root) ?? new Map(), [view]));
}

/**
 * Names each child by its key or its place. One that is left out keeps its place, so its
 * siblings stay the same elements when it appears.
 * @param {Child[]} children
 * @param {string} path
 * @param {Map<string, View | string>} into
 */
function flatten(children, path, into) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) flatten(child, `${path}${index}/`, into);
    else if (child instanceof View)
      into.set(`${path}${child.tag}:${child.props.key ?? index}`, child);
    else if (child || child === 0) into.set(path + index, String(child));
  });
  return into;
}

/**
 * @param {Element} parent
 * @param {Map<string, Shown>} before
 * @param {Child[]} children
 */
function patchChildren(parent, before, children) {
  const wanted = flatten(children, "", new Map());
  for (const [key, { node }] of before) if (!wanted.has(key)) node.remove();
  /** @type {Map<string, Shown>} */
  const after = new Map();
  let place = parent.firstChild;
  for (const [key, view] of wanted) {
    const shown = before.get(key) ?? create(parent, view);
    patch(shown, view);
    if (shown.node === place) place = place.nextSibling;
    else parent.insertBefore(shown.node, place);
    after.set(key, shown);
  }
  return after;
}

/**
 * @param {Element} parent
 * @param {View | string} view
 * @returns {Shown}
 */
function create(parent, view) {
  const node =
    typeof view === "string"
      ? new Text()
      : document.createElementNS(
          view.tag === "svg" ? SVG : parent.namespaceURI,
          view.tag,
        );
  return { node, props: {}, children: new Map() };
}

/**
 * @param {Shown} shown
 * @param {View | string} view
 */
function patch(shown, view) {
  const { node, props } = shown;
  if (typeof view === "string" || node instanceof Text) {
    if (node.textContent !== view) node.textContent = String(view);
    return;
  }
  for (const name of Object.keys({ ...props, ...view.props })) {
    const value = view.props[name];
    if (value === props[name] || name === "key") continue;
    if (name.startsWith("on")) Reflect.set(node, name, value || null);
    else if (value === false || value === null || value === undefined)
      node.removeAttribute(name);
    else node.setAttribute(name, String(value));
  }
  shown.props = view.props;
  shown.children = patchChildren(node, shown.children, view.children);
}
