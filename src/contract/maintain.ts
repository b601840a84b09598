import * as z from 'zod';
import { tableRef, uri } from './values.js';

export const maintainPolicy = z.strictObject({});

/** What to maintain, and how. A schedule holds the same keys. */
export const maintainTargets = {
  tables: z.array(tableRef).optional(),
  /** Every table in these folders or catalog namespaces, listed anew by each run. */
  under: z
    .array(
      z.union(
        [
          z.strictObject({ folder: uri }),
          z.strictObject({ catalog: z.string().min(1), namespace: z.array(z.string().min(1)) }),
        ],
        { error: 'expected either { folder } or { catalog, namespace: [...] }' },
      ),
    )
    .optional(),
  policy: maintainPolicy.optional(),
};

export const maintainInput = z
  .strictObject({ table: tableRef.optional(), ...maintainTargets })
  .refine(
    ({ table, tables, under }) => table ?? (tables?.length || under?.length),
    'give `table`, `tables` or `under`',
  );
export type MaintainInput = z.input<typeof maintainInput>;
