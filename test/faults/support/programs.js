// Installs what the fault suite needs into `.tools`.
import { ensureMinio } from '../../../scripts/tools.js';
import { ensurePylance } from '../../interop/support/releases.js';

await ensureMinio();
await ensurePylance();
