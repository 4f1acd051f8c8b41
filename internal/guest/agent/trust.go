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
