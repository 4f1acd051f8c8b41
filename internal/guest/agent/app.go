//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// program is an App with its defaults filled in, and its file and user looked up.
type program struct {
	guest.App
	path  string
	owner syscall.Credential
}

func resolve(app guest.App) (*program, error) {
	owner, err := user.GetExecUserPath(app.User, &user.ExecUser{Home: "/"}, "/etc/passwd", "/etc/group")
	if err != nil {
		return nil, fmt.Errorf("USER %s: %w", app.User, err)
	}
	p := &program{App: app, owner: syscall.Credential{Uid: uint32(owner.Uid), Gid: uint32(owner.Gid)}}
	for _, group := range owner.Sgids {
		p.owner.Groups = append(p.owner.Groups, uint32(group))
	}
	p.WorkingDir = cmp.Or(app.WorkingDir, "/")
	if err := os.MkdirAll(p.WorkingDir, 0o755); err != nil {
		return nil, fmt.Errorf("WORKDIR: %w", err)
	}
	p.Env = lastOfEachKey(append([]string{"PATH=" + defaultPath, "HOME=" + owner.Home}, app.Env...))
	if len(app.Args) > 0 {
		p.path, err = findProgram(app.Args[0], p.WorkingDir, strings.TrimPrefix(p.Env[0], "PATH="))
	}
	return p, err
}

func (a *agent) startApp(app guest.App) (*child, error) {
	p, err := resolve(app)
	if err != nil {
		return nil, err
	}
	a.appOwner = tree.Owner{UID: int(p.owner.Uid), GID: int(p.owner.Gid)}
	if len(app.Args) == 0 {
		return &child{}, nil // which never ends, and takes no signal
	}
	var stdio [3]*os.File
	if stdio[0], err = os.Open(os.DevNull); err != nil {
		return nil, err
	}
	defer stdio[0].Close()
	for i, kind := range []guest.Kind{guest.Stdout, guest.Stderr} {
		pipe, err := a.output.newStream(kind)
		if err != nil {
			return nil, err
		}
		defer pipe.Close()
		// Its owner may open it again as /dev/stdout, as nginx does.
		if err := pipe.Chown(int(p.owner.Uid), int(p.owner.Gid)); err != nil {
			return nil, err
		}
		stdio[1+i] = pipe
	}
	return a.children.start(p, stdio, syscall.SysProcAttr{Setsid: true})
}

// lastOfEachKey keeps each variable where it first appears, with its last value.
func lastOfEachKey(env []string) []string {
	var merged []string
	for _, pair := range env {
		key, _, _ := strings.Cut(pair, "=")
		if i := slices.IndexFunc(merged, func(p string) bool { return strings.HasPrefix(p, key+"=") }); i >= 0 {
			merged[i] = pair
		} else {
			merged = append(merged, pair)
		}
	}
	return merged
}

func findProgram(name, workingDir, searchPath string) (string, error) {
	absolute := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(workingDir, path)
	}
	if strings.Contains(name, "/") {
		return absolute(name), nil
	}
	for _, dir := range filepath.SplitList(searchPath) {
		path := absolute(filepath.Join(dir, name))
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", fmt.Errorf("the image has no program %q on its PATH (%s)", name, searchPath)
}

// explainStart tells a directory that is closed to the user from a program that is. The kernel has one error for both.
func explainStart(p *program, err error) error {
	for dir := filepath.Clean(p.WorkingDir); err == unix.EACCES && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if !mayEnter(p.owner, dir) {
			return fmt.Errorf("user %d may not enter %s; choose another user, or another working directory", p.owner.Uid, dir)
		}
	}
	return explainExec(p.path, err)
}

func mayEnter(who syscall.Credential, dir string) bool {
	var stat unix.Stat_t
	switch {
	case who.Uid == 0 || unix.Stat(dir, &stat) != nil:
		return true
	case who.Uid == stat.Uid:
		return stat.Mode&unix.S_IXUSR != 0
	case who.Gid == stat.Gid || slices.Contains(who.Groups, stat.Gid):
		return stat.Mode&unix.S_IXGRP != 0
	default:
		return stat.Mode&unix.S_IXOTH != 0
	}
}

// explainExec spells out the kernel's terse reasons for not running a program.
func explainExec(program string, err error) error {
	_, statErr := os.Stat(program)
	switch {
	case err == unix.ENOENT && statErr != nil && program == "/bin/sh":
		return errors.New(`the image has no /bin/sh, which the shell form of CMD needs; write it as CMD ["/program"]`)
	case err == unix.ENOENT && statErr != nil:
		return fmt.Errorf("the image has no file %s", program)
	case err == unix.ENOENT:
		return fmt.Errorf("%s needs an interpreter or a C library that the image lacks; link it statically, or mend its #! line and line endings", program)
	case err == unix.EACCES:
		return fmt.Errorf("%s may not be executed; use chmod +x, or COPY --chmod=755", program)
	case err == unix.E2BIG, err == unix.ENAMETOOLONG && statErr == nil: // gVisor's word for one long argument
		return fmt.Errorf("the arguments or variables of %s are too long, as one of more than 128 KiB is; pass the data on stdin, or in a file", program)
	case err == unix.ENOEXEC:
		return fmt.Errorf("%s is neither a program for linux/%s nor a script with a #! line", program, runtime.GOARCH)
	default:
		return fmt.Errorf("running %s: %w", program, err)
	}
}
