"""Long work: a queue of files in the workspace, a runner, and the child process that does one job."""
