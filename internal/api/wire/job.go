package wire

// JobLabel marks a MicroVM that was launched for one command. Under dev it gets no AWS credentials, unless it names a role.
const JobLabel = "sandpit.job"
