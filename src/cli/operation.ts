// Turns the declaration of an operation's command into a command.
import { Argument, Option, type Command } from 'commander';
import { messageOf } from '../contract/failures.js';
import { commandName, type OperationName } from '../contract/names.js';
import { INPUTS } from '../contract/operations.js';
import { UsageError } from './output.js';
import type { OperationCommand, Parameter } from './parameters.js';
import { runOperation, type RunFlags } from './run.js';
import { checkUsage } from './settings.js';

type Input = Record<string, unknown>;

interface Declared extends Parameter {
  key: string;
  /** As the user types it. */
  name: string;
  read(): unknown;
}

export function addOperationCommand(program: Command, definition: OperationCommand): void {
  const command = program.command(commandName(definition.operation)).description(definition.help);
  const declared = definition.parameters.map((parameter) =>
    declare(command, withDefault(parameter, definition.operation)),
  );
  command
    .option('--catalog <name>', "look tables up in this catalog of the worker's config")
    .option('--detach', 'start the job on the named server, print its id and return')
    .action(() => {
      const flags = command.optsWithGlobals<RunFlags & { catalog?: string }>();
      const input: Input = {};
      for (const parameter of declared) place(input, parameter.key.split('.'), valueOf(parameter, flags));
      try {
        checkUsage(INPUTS[definition.operation], input, `${command.name()} command`);
      } catch (error) {
        throw new UsageError(declared.reduce(withFlagName, messageOf(error)));
      }
      return runOperation(definition, input, flags);
    });
}

/** Adds the schema's default to the help. An option of a policy's step has that of the step's operation. */
function withDefault(parameter: Parameter, operation: OperationName): Parameter {
  if (!/^--.*</.test(parameter.syntax)) return parameter;
  const path = (parameter.key ?? new Option(parameter.syntax).attributeName()).split('.');
  const [owner, key = ''] = path.length === 3 ? path.slice(1) : [operation, path[0]];
  const fields: Record<string, { def: object }> = INPUTS[owner as OperationName].shape;
  const { defaultValue } = (fields[key]?.def ?? {}) as { defaultValue?: unknown };
  const shown = typeof defaultValue === 'string' || typeof defaultValue === 'number';
  return shown ? { ...parameter, help: `${parameter.help} (default: ${defaultValue})` } : parameter;
}

function declare(command: Command, parameter: Parameter): Declared {
  if (!parameter.syntax.startsWith('--')) {
    const argument = new Argument(parameter.syntax, parameter.help);
    const position = command.addArgument(argument).registeredArguments.length - 1;
    const read = () => command.processedArgs[position] as unknown;
    return { key: argument.name(), ...parameter, name: parameter.syntax, read };
  }
  const option = new Option(parameter.syntax, parameter.help).makeOptionMandatory(parameter.required ?? false);
  command.addOption(parameter.default === undefined ? option : option.default(parameter.default));
  // Keeping only the last of two `--where` flags would replace more rows than were meant.
  let times = 0;
  command.on(`option:${option.name()}`, () => {
    if (option.required && !option.variadic && ++times > 1) throw new UsageError(`${option.long} is given twice.`);
  });
  const read = () => command.getOptionValue(option.attributeName()) as unknown;
  return { key: option.attributeName(), ...parameter, name: `--${option.name()}`, read };
}

function valueOf(parameter: Declared, flags: { catalog?: string }): unknown {
  const { parse = (word) => word, combine = (values) => values } = parameter;
  const given = parameter.read();
  try {
    if (Array.isArray(given)) {
      return given.length > 0 ? combine(given.map((word: string) => parse(word, flags) as never)) : undefined;
    }
    return typeof given === 'string' ? parse(given, flags) : given;
  } catch (error) {
    throw new UsageError(`${parameter.name}: ${messageOf(error)}`);
  }
}

function place(input: Input, [key = '', ...deeper]: string[], value: unknown): void {
  if (value === undefined) return;
  const present = input[key];
  if (deeper.length > 0) place((input[key] ??= {}) as Input, deeper, value);
  else input[key] = Array.isArray(present) ? present.concat(value) : value;
}

/** The schema's message names the input's key; the user typed a flag. */
function withFlagName(message: string, { key, name }: Declared): string {
  return message.replaceAll(new RegExp(`(?<=[:;] )${key}(?=[:.[])`, 'g'), name);
}
