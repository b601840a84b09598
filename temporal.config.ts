import { defineConfig } from 'temporal-lance';

export default defineConfig({
  taskQueue: 'lance',
  catalogs: {
    local: { impl: 'dir', properties: { root: './tables' } },
  },
  schedules: {
    nightly: { cron: '0 3 * * *', under: [{ folder: './tables' }] },
  },
});
