//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

// prepareRoot adds what a container expects and an image does not hold.
func prepareRoot(files map[string]string, volumes []string) error {
	unix.Umask(0o022)
	// gVisor covers an empty /tmp with memory that has no bound. On AWS it is disk.
	// Docker leaves an image without /tmp as it is.
	unmountErr := unix.Unmount("/tmp", 0)
	mkdirErr := os.Mkdir("/tmp", 0)
	if unmountErr == nil || mkdirErr == nil {
		if err := os.Chmod("/tmp", fs.ModeSticky|0o777); err != nil {
			return err
		}
	}
	for _, volume := range volumes {
		// It may be a link to a directory that is yet to be made. One that cannot be made, such as a file of the image, is ignored.
		if path, err := securejoin.SecureJoin("/", volume); err == nil {
			_ = os.MkdirAll(path, 0o755)
		}
	}
	for path, content := range files {
		// Removed first, since an image may have a link there that leads nowhere.
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("replacing the image's %s: %w", path, err)
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	_ = os.Symlink("/proc/mounts", "/etc/mtab") // unless the image has one
	// The file is read-only on AWS. It is here too, if the init may mount.
	const resolvConf = "/etc/resolv.conf"
	if _, ours := files[resolvConf]; ours && unix.Mount(resolvConf, resolvConf, "", unix.MS_BIND, "") == nil {
		return unix.Mount("", resolvConf, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
	}
	return nil
}
