import config from '../../vitest.config.js';

export default { ...config, test: { ...config.test, projects: undefined, include: ['test/histories/record.ts'] } };
