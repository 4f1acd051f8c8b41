// Command app asks things of a real kernel, and replies with any error.
package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"time"
)

func main() {
	if len(os.Args) > 1 {
		return
	}
	inNew := func(namespace uintptr) error {
		child := exec.Command("/app", "child")
		child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespace}
		return child.Run()
	}
	for path, feat := range map[string]func() error{
		"/mount": func() error {
			return errors.Join(os.MkdirAll("/mnt", 0o755), syscall.Mount("none", "/mnt", "tmpfs", 0, ""))
		},
		"/network-namespace": func() error { return inNew(syscall.CLONE_NEWNET) },
		"/user-namespace":    func() error { return inNew(syscall.CLONE_NEWUSER) },
		"/sysctl":            func() error { return os.WriteFile("/proc/sys/kernel/core_pattern", []byte("core"), 0) },
		"/fuse":              func() error { _, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0); return err },
		"/fill-disk":         fillDisk,
		"/fill-memory":       func() error { time.AfterFunc(100*time.Millisecond, fillMemory); return nil },
		"/exit":              func() error { fmt.Print("goodbye"); os.Exit(7); return nil },
	} {
		http.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			if err := feat(); err != nil {
				http.Error(w, err.Error(), http.StatusForbidden)
			}
		})
	}
	http.HandleFunc("/run", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, rand.Text(), " ", time.Now().UnixNano()) })
	serveStores()
	log.Fatal(http.ListenAndServe(":8080", nil))
}

func fillDisk() error {
	file, err := os.Create("/large")
	if err != nil {
		return err
	}
	return syscall.Fallocate(int(file.Fd()), 0, 0, 2<<30)
}

func fillMemory() {
	for {
		_, _ = syscall.Mmap(-1, 0, 16<<20, syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE|syscall.MAP_POPULATE)
	}
}
