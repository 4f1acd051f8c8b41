package guest

const (
	// OpLaunch applies Request.Launch, in place of any earlier one. A repeat is safe.
	OpLaunch Operation = "launch"
	// OpShellAs is [OpShell] with Request.Shell.
	OpShellAs Operation = "shell-as"
)

// Launch is what a guest is told once it belongs to a MicroVM, which is after its snapshot was taken.
type Launch struct {
	// Root is a certificate, in PEM, to be trusted besides [App.Root].
	Root string `json:"root,omitempty"`
	// OutliveApp has the init serve on after the app's exit. It then reports that only to [AwaitApp].
	OutliveApp bool `json:"outliveApp,omitempty"`
}

// Shell is how a shell differs from AWS's, which is the zero value.
type Shell struct {
	// User has the form of [App.User].
	User string `json:"user,omitempty"`
	// Env is added to the app's.
	Env []string `json:"env,omitempty"`
}
