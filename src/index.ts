export { LancePlugin, type LancePluginOptions } from './plugin.js';
export { defineConfig, type LanceConfig } from './contract/config.js';
export type * from './contract/types.js';
export { stageRows } from './activities/write/staged-rows.js';
export { readShard } from './activities/scan/read-shard.js';
