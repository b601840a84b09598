export async function greet(): Promise<string> {
  return 'This file does not re-export the workflows of the package.';
}
