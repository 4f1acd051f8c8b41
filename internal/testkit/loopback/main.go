//go:build linux

// Command loopback runs inside the guests of tests, and leaves their loopback in states that are hard to save.
// /begin/NAME enters one, and /check/NAME finds out whether its connections still work.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const connections = 8

// A state returns its check. Both panic on an error.
var states = map[string]func() (check func()){
	"stalled":   stall,
	"lossy":     lose,
	"churning":  churn,
	"streaming": stream,
	"queued":    func() func() { return connectUnaccepted(1, 0) },
	"half-open": func() func() { return connectUnaccepted(connections, 3600) },
	"closing":   halfClose,
	"namespace": nest,
}

func main() {
	if len(os.Args) > 1 {
		runNested()
		return
	}
	var checks sync.Map
	handle := func(pattern string, do func(name string)) {
		http.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if failure := recover(); failure != nil {
					http.Error(w, fmt.Sprint(failure), http.StatusInternalServerError)
				}
			}()
			do(r.PathValue("name"))
		})
	}
	handle("/begin/{name}", func(name string) { checks.Store(name, states[name]()) })
	handle("/check/{name}", func(name string) {
		check, _ := checks.Load(name)
		check.(func())()
	})
	log.Fatal(http.ListenAndServe(":8080", nil))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// listen takes both IPv4 and IPv6.
func listen() (listener *net.TCPListener, dial func() (net.Conn, error)) {
	listener = must(net.ListenTCP("tcp", &net.TCPAddr{}))
	return listener, func() (net.Conn, error) {
		return net.Dial("tcp", fmt.Sprint("127.0.0.1:", listener.Addr().(*net.TCPAddr).Port))
	}
}

// stall fills connections that nothing reads.
func stall() func() {
	listener, dial := listen()
	var receivers []net.Conn
	var sent [connections]int
	var senders sync.WaitGroup
	for i := range connections {
		sender := must(dial())
		receivers = append(receivers, must(listener.Accept()))
		senders.Go(func() {
			_ = sender.SetDeadline(time.Now().Add(200 * time.Millisecond))
			sent[i], _ = sender.Write(make([]byte, 16<<20))
			sender.Close()
		})
	}
	senders.Wait()
	return func() {
		for i, receiver := range receivers {
			if got := must(io.Copy(io.Discard, receiver)); got != int64(sent[i]) {
				panic(fmt.Sprint("got ", got, " bytes of ", sent[i]))
			}
		}
	}
}

// lose has a receiver drop data for which it had offered room, so that only the sender's timer can bring that again.
func lose() func() {
	const first, dropped = 32 << 10, 100
	listener, dial := listen()
	sender, receiver := must(dial()), must(listener.AcceptTCP())
	must(sender.Write(make([]byte, first)))
	time.Sleep(100 * time.Millisecond) // for its acknowledgement
	check(receiver.SetReadBuffer(1))
	must(sender.Write(make([]byte, dropped)))
	time.Sleep(time.Second) // for the timer to back off, so that the snapshot comes before it
	must(io.ReadFull(receiver, make([]byte, first)))
	return func() { must(io.ReadFull(receiver, make([]byte, dropped))) }
}

// repeat runs steps in loops. Its check ends them, and so waits for each step that was under way.
func repeat(newStep func() func() error) func() {
	var stop atomic.Bool
	results := make(chan error)
	for range connections {
		step := newStep()
		go func() {
			err := step()
			for err == nil && !stop.Load() {
				err = step()
			}
			results <- err
		}()
	}
	return func() {
		stop.Store(true)
		for range connections {
			check(<-results)
		}
	}
}

func echo(listener net.Listener) {
	for {
		conn := must(listener.Accept())
		go func() {
			defer conn.Close()
			_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) // the other end reports a failure
		}()
	}
}

func exchange(conn net.Conn, bytes int) error {
	message := make([]byte, bytes)
	if _, err := conn.Write(message); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, message)
	return err
}

// churn makes short connections.
func churn() func() {
	listener, dial := listen()
	go echo(listener)
	return repeat(func() func() error {
		return func() error {
			conn, err := dial()
			if err != nil {
				return err
			}
			return errors.Join(exchange(conn, 1), conn.Close())
		}
	})
}

// stream keeps long connections busy.
func stream() func() {
	listener, dial := listen()
	go echo(listener)
	return repeat(func() func() error {
		conn := must(dial())
		return func() error { return exchange(conn, 256<<10) }
	})
}

// connectUnaccepted leaves handshakes unfinished, by a full listener's queue or by TCP_DEFER_ACCEPT.
func connectUnaccepted(backlog, deferSeconds int) func() {
	listener, dial := listen()
	check(must(listener.SyscallConn()).Control(func(fd uintptr) {
		check(errors.Join(unix.Listen(int(fd), backlog), unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, deferSeconds)))
	}))
	const clients = 3
	accepting, results := make(chan struct{}), make(chan error)
	for range clients {
		go func() {
			conn, err := dial()
			<-accepting
			if err == nil {
				err = exchange(conn, 1)
			}
			// A full queue answers with a SYN cookie, and a restored kernel has a new secret for those.
			if errors.Is(err, syscall.ECONNRESET) && backlog < clients {
				err = exchange(must(dial()), 1)
			}
			results <- err
		}()
	}
	return func() {
		go echo(listener)
		close(accepting)
		for range clients {
			check(<-results)
		}
	}
}

// halfClose leaves a connection that one side has ended, and a socket that is only bound.
func halfClose() func() {
	check(unix.Bind(must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)), &unix.SockaddrInet4{}))
	listener, dial := listen()
	client := must(dial())
	server := must(listener.Accept())
	check(client.(*net.TCPConn).CloseWrite())
	return func() {
		must(server.Write([]byte{0}))
		must(client.Read(make([]byte, 1)))
	}
}

// nest has a child use the loopback of a network namespace of its own, as a browser's sandbox or a container might.
func nest() func() {
	child := exec.Command(os.Args[0], "nested")
	root := []syscall.SysProcIDMap{{Size: 1}}
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET, UidMappings: root, GidMappings: root}
	input, output := must(child.StdinPipe()), bufio.NewReader(must(child.StdoutPipe()))
	child.Stderr = child.Stdout
	check(child.Start())
	if line := must(output.ReadString('\n')); line != "ready\n" {
		panic(line)
	}
	return func() {
		input.Close()
		if complaint := must(io.ReadAll(output)); child.Wait() != nil {
			panic(string(complaint))
		}
	}
}

func runNested() {
	lo := must(unix.NewIfreq("lo"))
	lo.SetUint16(unix.IFF_UP)
	_ = unix.IoctlIfreq(must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)), unix.SIOCSIFFLAGS, lo) // gVisor's is up already
	checks := []func(){halfClose(), churn()}
	fmt.Println("ready")
	must(io.ReadAll(os.Stdin))
	for _, check := range checks {
		check()
	}
}
