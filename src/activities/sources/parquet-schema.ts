/** The schema in a Parquet footer, which is a tree listed depth first. */
import type { Field } from '@uwdata/flechette';
import { decodeIpc } from './decode.js';
import { encodeIpc } from './fragments.js';
import { assemble, decodeSchema, ELEMENT, FILE } from './parquet-file.js';
import { fieldsOf, i32, intOf, itemsOf, list, struct, text, type Fields, type Value } from './thrift.js';

const [REQUIRED, REPEATED] = [0, 2];
const PROPERTY = { key: 1, value: 2 } as const;
const ARROW_SCHEMA = 'ARROW:schema';

/** What one column chunk of each row group holds. */
export interface Leaf {
  /** The position of the top-level field that it belongs to. */
  field: number;
  /** How many lists it lies in. */
  depth: number;
  /** The definition level of a value that is there. */
  defined: number;
}

export function leavesOf(header: Fields): Leaf[] {
  return topLevel(header).flatMap(({ leaves }) => leaves);
}

export function arrowFieldsOf(header: Fields): Field[] {
  return decodeIpc(decodeSchema(assemble(header, 0, []))).schema.fields;
}

/** The header of a file that has only the top-level fields at these positions. `fields` are all of them. */
export function narrowed(header: Fields, fields: Field[], kept: (field: number) => boolean): Fields {
  const parts = topLevel(header).filter((_, field) => kept(field));
  const root = struct({ ...fieldsOf(itemsOf(header[FILE.schema])[0]), [ELEMENT.children]: i32(parts.length) });
  const schema = list([root, ...parts.flatMap(({ elements }) => elements)]);
  // Arrow writers add their own types, which must be those of exactly the file's fields.
  const key = text(ARROW_SCHEMA);
  const isArrowSchema = (property: Value) => Buffer.compare(fieldsOf(property)[PROPERTY.key]!.bytes, key.bytes) === 0;
  if (!itemsOf(header[FILE.properties]).some(isArrowSchema)) return { [FILE.schema]: schema };
  const own = fields.filter((_, field) => kept(field));
  const value = text(Buffer.from(encodeIpc(own, [], 'stream')).toString('base64'));
  return { [FILE.schema]: schema, [FILE.properties]: list([struct({ [PROPERTY.key]: key, [PROPERTY.value]: value })]) };
}

function topLevel(header: Fields): { elements: Value[]; leaves: Leaf[] }[] {
  const all = itemsOf(header[FILE.schema]);
  let next = 1;
  const childrenOf = <T>(parent: Fields, take: (nth: number) => T): T[] => {
    const count = intOf(parent[ELEMENT.children]);
    if (count > all.length - next) throw new Error('its schema is damaged');
    return Array.from({ length: count }, (_, nth) => take(nth));
  };
  const leavesBelow = (outer: Leaf): Leaf[] => {
    const element = fieldsOf(all[next++]);
    const repetition = intOf(element[ELEMENT.repetition]);
    const own = {
      field: outer.field,
      depth: outer.depth + Number(repetition === REPEATED),
      defined: outer.defined + Number(repetition !== REQUIRED),
    };
    const isLeaf = element[ELEMENT.type] && intOf(element[ELEMENT.children]) === 0;
    return isLeaf ? [own] : childrenOf(element, () => leavesBelow(own)).flat();
  };
  return childrenOf(fieldsOf(all[0]), (field) => {
    const first = next;
    const leaves = leavesBelow({ field, depth: 0, defined: 0 });
    return { elements: all.slice(first, next), leaves };
  });
}
