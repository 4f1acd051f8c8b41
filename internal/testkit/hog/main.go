//go:build linux

// Command hog runs inside the guests of tests, and takes as much of one resource as it is asked to or can get.
package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// resources each take one more unit.
var resources = map[string]func() error{
	"memory": takeMiB,
	"disk":   writeMiB,
	"synced": syncMiB,
	"sparse": mapSparsely,
	"files":  writeFile,
	"tasks":  fork,
}

func main() {
	if len(os.Args) == 3 { // as a RUN step, or as a child
		fmt.Println(take(os.Args[1], os.Args[2]))
		return
	}
	http.HandleFunc("/{resource}/{units}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, take(r.PathValue("resource"), r.PathValue("units")))
	})
	http.HandleFunc("/child/{resource}/{units}", func(w http.ResponseWriter, r *http.Request) {
		if output, err := exec.Command(os.Args[0], r.PathValue("resource"), r.PathValue("units")).Output(); err != nil {
			fmt.Fprint(w, err)
		} else {
			fmt.Fprintf(w, "%s", bytes.TrimSpace(output))
		}
	})
	// Forking up to the real limit would take minutes. So it reports that limit, and lowers it.
	http.HandleFunc("/task-limit/{units}", func(w http.ResponseWriter, r *http.Request) {
		var limit unix.Rlimit
		_ = unix.Getrlimit(unix.RLIMIT_NPROC, &limit)
		raised := unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: limit.Max + 1, Max: limit.Max + 1})
		fmt.Fprint(w, limit.Max, " ", raised)
		limit.Cur, _ = strconv.ParseUint(r.PathValue("units"), 10, 64)
		_ = unix.Setrlimit(unix.RLIMIT_NPROC, &limit)
	})
	http.HandleFunc("/private-mapping", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, usePrivateMapping()) })
	log.Fatal(http.ListenAndServe(":8080", nil))
}

func take(resource, units string) string {
	wanted, _ := strconv.Atoi(units)
	if allocate := bulkAllocators[resource]; allocate != nil {
		if err := allocate(wanted << 20); err != nil {
			return err.Error()
		}
		return "got all"
	}
	for got := range wanted {
		if err := resources[resource](); err != nil {
			return fmt.Sprint("got ", got, ": ", err)
		}
	}
	return "got all"
}

var privateMapping []byte

// usePrivateMapping maps a file at its first call, and writes to the mapping at later ones. It returns what each holds.
func usePrivateMapping() string {
	const name = "/mapped"
	if privateMapping != nil {
		copy(privateMapping, "new")
	} else if err := os.WriteFile(name, []byte("old"), 0o600); err != nil {
		return err.Error()
	} else if fd, err := unix.Open(name, unix.O_RDONLY, 0); err != nil {
		return err.Error()
	} else if privateMapping, err = unix.Mmap(fd, 0, len("old"), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE); err != nil {
		return err.Error()
	}
	content, _ := os.ReadFile(name)
	return fmt.Sprintf("mapping %s, file %s", privateMapping, content)
}

func writeMiB() error {
	file, err := os.OpenFile("/hoard", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.Write(make([]byte, 1<<20))
	return err
}

// syncMiB takes a MiB of the host's disk at once, and as much in a snapshot.
func syncMiB() error {
	file, err := os.OpenFile("/hoard", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(bytes.Repeat([]byte{1}, 1<<20))
	return errors.Join(err, file.Sync(), file.Close())
}

func writeFile() error { return os.WriteFile("/"+rand.Text(), []byte("small"), 0o600) }

// fork leaves a child that has ended and is never reaped, which is the cheapest way to hold a process's place.
func fork() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pid, _, errno := syscall.RawSyscall6(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0, 0, 0, 0)
	if errno != 0 {
		return errno
	}
	if pid == 0 {
		_, _, _ = syscall.RawSyscall(syscall.SYS_EXIT_GROUP, 0, 0, 0)
	}
	return nil
}
