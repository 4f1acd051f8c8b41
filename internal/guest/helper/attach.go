//go:build linux

package helper

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	runDir     = guest.HelperDir + "/run"
	socketPath = runDir + "/socket"
	// listenerFD is the first descriptor after the standard three.
	listenerFD = 3
)

// Run is the program.
func Run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "attach":
		return attach()
	case len(args) == 1 && args[0] == "serve":
		return serve()
	}
	return errors.New("this program runs commands in a MicroVM on AWS, and only sandpit should start it")
}

func attach() error {
	if err := makeRaw(unix.Stdin); err != nil {
		return fmt.Errorf("putting the terminal in raw mode: %w", err)
	}
	server, err := connectOrStart()
	if err != nil {
		return err
	}
	fmt.Println(guest.HelperMark + guest.HelperGreeting)
	ended := make(chan error, 2)
	pass := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) // bare, since splice(2) is of no use on a terminal
		ended <- err
	}
	go pass(server, os.Stdin)
	go pass(os.Stdout, server)
	return <-ended
}

// makeRaw has a terminal pass every byte as it is, both ways.
func makeRaw(fd int) error {
	settings, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	settings.Iflag, settings.Oflag, settings.Lflag = 0, 0, 0
	settings.Cflag = settings.Cflag&^(unix.CSIZE|unix.PARENB) | unix.CS8
	settings.Cc[unix.VMIN], settings.Cc[unix.VTIME] = 1, 0
	return unix.IoctlSetTermios(fd, unix.TCSETS, settings)
}

// connectOrStart holds a lock, so that shells which open together share one server.
func connectOrStart() (*os.File, error) {
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(runDir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("locking %s: %w", runDir, err)
	}
	server, err := openSocket(unix.Connect)
	if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ECONNREFUSED) {
		return server, err
	}
	if err := startServer(); err != nil {
		return nil, fmt.Errorf("starting the helper: %w", err)
	}
	return openSocket(unix.Connect)
}

// openSocket does without package net, which would add a fifth to what must be sent to each MicroVM.
func openSocket(prepare func(fd int, address unix.Sockaddr) error) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), socketPath)
	if err := prepare(fd, &unix.SockaddrUnix{Name: socketPath}); err != nil {
		socket.Close()
		return nil, fmt.Errorf("%s: %w", socketPath, err)
	}
	return socket, nil
}

// startServer listens for it, so that there is nothing to wait for.
func startServer() error {
	_ = os.Remove(socketPath) // if it is still there, binding fails
	listener, err := openSocket(func(fd int, address unix.Sockaddr) error {
		return errors.Join(unix.Bind(fd, address), unix.Listen(fd, unix.SOMAXCONN))
	})
	if err != nil {
		return err
	}
	defer listener.Close()
	// Go opens /dev/null for a standard stream that is closed. With a session of its own, it outlives the terminal.
	_, err = os.StartProcess(guest.HelperPath, []string{"sandpit-helper", "serve"}, &os.ProcAttr{
		Files: []*os.File{listenerFD: listener}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	return err
}
