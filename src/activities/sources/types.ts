/**
 * Arrow types as flechette models them. apache-arrow 18 knows neither large lists nor views, which Polars and DuckDB
 * write by default, so its classes appear only at the edges of this folder.
 */
import * as f from '@uwdata/flechette';
import { Type, type DataType, type Field } from '@uwdata/flechette';
import type * as arrow from 'apache-arrow';
import { LanceError } from '../../contract/failures.js';

export type Family =
  | 'null'
  | 'bool'
  | 'number'
  | 'text'
  | 'bytes'
  | 'instant'
  | 'time'
  | 'duration'
  | 'list'
  | 'map'
  | 'struct'
  | 'unstorable';

const FAMILIES: [Family, ...number[]][] = [
  ['null', Type.Null],
  ['bool', Type.Bool],
  ['number', Type.Int, Type.Float, Type.Decimal],
  ['text', Type.Utf8, Type.LargeUtf8, Type.Utf8View],
  ['bytes', Type.Binary, Type.LargeBinary, Type.BinaryView, Type.FixedSizeBinary],
  ['instant', Type.Date, Type.Timestamp],
  ['time', Type.Time],
  ['duration', Type.Duration],
  ['list', Type.List, Type.LargeList, Type.FixedSizeList, Type.ListView, Type.LargeListView],
  ['map', Type.Map],
  ['struct', Type.Struct],
];
const FAMILY_OF_ID = new Map(FAMILIES.flatMap(([family, ...ids]) => ids.map((id) => [id, family] as const)));

const EXTENSION = 'ARROW:extension:name';

export function familyOf(type: DataType): Family {
  return FAMILY_OF_ID.get(type.typeId) ?? 'unstorable';
}

export function childrenOf(type: DataType): Field[] {
  return 'children' in type ? type.children : [];
}

/** The field of a list's items or a map's entries. */
export function itemOf(type: DataType): Field {
  return childrenOf(type)[0]!;
}

export function withChildren(type: DataType, children: Field[]): DataType {
  return 'children' in type ? ({ ...type, children } as DataType) : type;
}

export function extensionOf(field: Field): string | undefined {
  return field.metadata?.get(EXTENSION);
}

/** A struct column that also takes plain bytes, as its `data`. */
export function isBlob(field: Field): boolean {
  return extensionOf(field) === 'lance.blob.v2';
}

/** Of a plain field. */
export function isJson(field: Field): boolean {
  return extensionOf(field) === 'arrow.json';
}

export function asJson(field: Field): Field {
  return { ...field, type: f.utf8(), metadata: new Map([...(field.metadata ?? []), [EXTENSION, 'arrow.json']]) };
}

/** The same values without an encoding that only matters in memory. */
export function plainField(field: Field): Field {
  // Lance stores JSON in a binary form of its own, and converts only text that is marked as JSON.
  if (extensionOf(field) === 'lance.json') return asJson(field);

  const plain = (type: DataType): DataType => {
    switch (type.typeId) {
      case Type.Dictionary:
        return plain(type.dictionary);
      case Type.RunEndEncoded:
        return plain(type.children[1].type);
      case Type.Utf8View:
        return f.utf8();
      case Type.BinaryView:
        return f.binary();
      case Type.LargeList:
      case Type.ListView:
      case Type.LargeListView:
        return f.list(plainField(itemOf(type)));
      case Type.Decimal:
        return f.decimal(type.precision, type.scale, type.bitWidth === 256 ? 256 : 128);
      default:
        return withChildren(type, childrenOf(type).map(plainField));
    }
  };
  return { ...field, type: plain(field.type) };
}

/** Reads the field by its shape: users, LanceDB and this package may each have their own copy of apache-arrow. */
export function fieldFromArrow({ name, type, nullable, metadata }: arrow.Field): Field {
  return f.field(name, typeFromArrow(type as arrow.DataType), nullable, metadata);
}

export function typeFromArrow(source: arrow.DataType): DataType {
  const type = source as unknown as Record<string, never>;
  const children = (source.children ?? []).map(fieldFromArrow);
  switch (source.typeId as number) {
    case Type.Int:
      return f.int(type.bitWidth, type.isSigned);
    case Type.Float:
      return f.float(type.precision);
    case Type.Decimal:
      return f.decimal(type.precision!, type.scale!, type.bitWidth);
    case Type.Date:
      return f.date(type.unit!);
    case Type.Time:
      return f.time(type.unit);
    case Type.Timestamp:
      return f.timestamp(type.unit, type.timezone);
    case Type.Duration:
      return f.duration(type.unit);
    case Type.FixedSizeBinary:
      return f.fixedSizeBinary(type.byteWidth!);
    case Type.FixedSizeList:
      return f.fixedSizeList(children[0]!, type.listSize!);
    case Type.List:
      return f.list(children[0]!);
    case Type.Struct:
      return f.struct(children);
    case Type.Map:
      return { typeId: Type.Map, keysSorted: type.keysSorted!, children: [children[0]!], offsets: Int32Array };
    case Type.Dictionary:
      return f.dictionary(typeFromArrow(type.dictionary!), typeFromArrow(type.indices!) as f.IntType);
    case Type.Utf8:
      return f.utf8();
    case Type.LargeUtf8:
      return f.largeUtf8();
    case Type.Binary:
      return f.binary();
    case Type.LargeBinary:
      return f.largeBinary();
    default:
      return { typeId: source.typeId as number } as DataType;
  }
}

const UNITS = ['s', 'ms', 'us', 'ns'];

/** The type as messages spell it. Two types without children are equal if their names are. */
export function typeName(type: DataType): string {
  switch (type.typeId) {
    case Type.Int:
      return `${type.signed ? '' : 'u'}int${type.bitWidth}`;
    case Type.Float:
      return `float${16 << type.precision}`;
    case Type.Decimal:
      return `decimal${type.bitWidth}(${type.precision}, ${type.scale})`;
    case Type.Date:
      return `date${32 << type.unit}`;
    case Type.Time:
      return `time[${UNITS[type.unit]}]`;
    case Type.Duration:
      return `duration[${UNITS[type.unit]}]`;
    case Type.Timestamp:
      return `timestamp[${UNITS[type.unit]}${type.timezone ? `, ${type.timezone}` : ''}]`;
    case Type.FixedSizeBinary:
      return `binary[${type.stride}]`;
    case Type.FixedSizeList:
      return `list<${typeName(itemOf(type).type)}>[${type.stride}]`;
    case Type.List:
      return `list<${typeName(itemOf(type).type)}>`;
    case Type.Utf8:
      return 'string';
    default:
      return Object.entries(Type)
        .find(([, id]) => id === type.typeId)![0]
        .toLowerCase();
  }
}

export function invalid(message: string, cause?: unknown): LanceError {
  return new LanceError('InvalidInput', message, { cause });
}
