import type { Field } from '@uwdata/flechette';
import type { Chunk } from './columns.js';
import type { SourceFile } from './files.js';
import type { Shape } from './shapes.js';

/** A stretch of a file that can be read by itself. `at` is plain JSON. */
export interface Stretch<At> {
  at: At;
  rows: number;
  /** Of Arrow data, estimated. */
  bytes: number;
  /** Whether `rows` is exact, so that tasks can share the stretch by row numbers. */
  counted: boolean;
  /** Whether skipping rows costs nothing. */
  seekable?: boolean;
}

export interface Survey<At> {
  /** Absent for a format without types, which adds to the `shape` instead. */
  fields?: Field[];
  stretches: Stretch<At>[];
}

export interface SurveyOptions {
  shape: Shape;
  /** How much of the file may be read to infer types. */
  sampleBytes: number;
  /** The size of a stretch, where the format leaves a choice. */
  stretch: { rows: number; bytes: number };
}

/** An error other than a `LanceError` means that the file is damaged. */
export interface FileFormat<At> {
  name: string;
  survey(file: SourceFile, options: SurveyOptions): Promise<Survey<At>>;
  /** Reads `rows` rows after the first `skip` of a counted stretch, and all of any other. */
  read(file: SourceFile, at: At, skip: number, rows: number, needs: Needs): AsyncIterable<Chunk>;
}

export interface Needs {
  /** Whether the table has a decimal or JSON column, for which every digit of a fraction counts. */
  decimals: boolean;
}
