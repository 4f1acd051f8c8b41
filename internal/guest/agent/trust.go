//go:build linux

package agent

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/trust"
)

const trustDir = "/etc/sandpit-ca"

// trustCA makes the app, commands and shells trust app.Root.
func trustCA(app *guest.App) error {
	if app.Root == "" {
		return nil
	}
	files, env := trust.Add(app.Root, trustDir, app.Env, func(path string) string {
		return resolvePath("/"+app.WorkingDir, path)
	})
	err := os.MkdirAll(trustDir, 0o755)
	for name, content := range files {
		if err == nil {
			err = os.WriteFile(filepath.Join(trustDir, name), []byte(content), 0o644)
		}
	}
	if err != nil {
		return fmt.Errorf("adding the CA for egress.secrets: %w", err)
	}
	app.Env = env
	return nil
}

// replaceLaunchCA has the guest trust next in place of previous, either of which may be empty. It edits the system's bundles too,
// since the app's environment can no longer be changed. It returns the environment for commands, or nil for the app's.
func replaceLaunchCA(app guest.App, previous, next string) (env []string, err error) {
	if app.Root == "" && next != "" {
		app.Root = next
		if err := trustCA(&app); err != nil {
			return nil, err
		}
		env = app.Env
	}
	ours, _ := filepath.Glob(filepath.Join(trustDir, "*.pem"))
	for _, bundle := range append(ours, trust.SystemBundles...) {
		if err := trust.Replace(bundle, previous, next); err != nil {
			return nil, fmt.Errorf("changing the CA for egress.secrets: %w", err)
		}
	}
	return env, nil
}
