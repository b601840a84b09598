// Puts a hook around each call that a worker makes to a store or a catalog.
import { DirCatalog } from '../../../dist/catalog/dir.js';
import { RestClient } from '../../../dist/catalog/rest-client.js';
import { CloudStore } from '../../../dist/storage/cloud.js';
import { LocalStore } from '../../../dist/storage/local.js';

export const WRITES = [
  'put',
  'putIfAbsent',
  'copy',
  'delete',
  'deleteFolder',
  'declare',
  'deregister',
  'version/create',
];
const LISTINGS = ['names', 'folders', 'walk'];

/** `around({ method, path }, call)` decides whether and when `call` runs. `path` is in full, and a copy's target. */
export function aroundStoreCalls(around) {
  for (const { prototype } of [LocalStore, CloudStore]) {
    for (const method of ['get', 'head', ...WRITES, ...LISTINGS].filter((name) => name in prototype)) {
      const original = prototype[method];
      const describe = ({ uri }, args) => ({
        method,
        path: `${uri}/${[args[method === 'copy' ? 1 : 0]].flat().sort()[0]}`,
      });
      prototype[method] = LISTINGS.includes(method)
        ? async function* (...args) {
            yield* await around(describe(this, args), async () => original.apply(this, args));
          }
        : function (...args) {
            return around(describe(this, args), () => original.apply(this, args));
          };
    }
  }
}

/** The same for catalog calls, whose `method` is the route's end, and whose `path` is the table's id. */
export function aroundCatalogCalls(around) {
  const original = RestClient.prototype.call;
  RestClient.prototype.call = function (call, expected) {
    return around({ method: call.action, path: call.id.join('.') }, () => original.call(this, call, expected));
  };
  // A directory catalog reads through a store, and writes through LanceDB.
  for (const method of ['declare', 'deregister']) {
    const write = DirCatalog.prototype[method];
    DirCatalog.prototype[method] = function (id) {
      return around({ method, path: id.join('.') }, () => write.call(this, id));
    };
  }
}

export const isManifestPut = ({ method, path }) =>
  method === 'version/create' || (method === 'putIfAbsent' && /\/_versions\/\d+\.manifest$/.test(path));
