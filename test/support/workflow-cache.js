/** Options for every worker of a test. With the cache off, each workflow task replays its workflow from the start. */
export const WORKFLOW_CACHE = { maxCachedWorkflows: process.env.NO_WORKFLOW_CACHE ? 0 : 50 };
