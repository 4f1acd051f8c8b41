//go:build linux

// Command app runs inside the guests of tests. Package probe describes it.
package main

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sandpit/sandpit/internal/testkit/probe"
)

type app struct {
	startID string
	readyAt time.Time

	mu       sync.Mutex
	requests int
	hooks    []probe.Hook
}

func main() {
	signal.Ignore(syscall.SIGTERM)
	fmt.Println("probe starting")
	time.Sleep(duration(os.Getenv("START_DELAY")))
	if text := os.Getenv("CRASH"); text != "" {
		fmt.Fprint(os.Stderr, text) // with no newline, as last words often are
		os.Exit(3)
	}

	a := &app{startID: rand.Text(), readyAt: time.Now().Add(duration(os.Getenv("NOT_READY_FOR")))}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /aws/lambda-microvms/runtime/v1/{name}", a.hook)
	mux.HandleFunc("/state", a.state)
	mux.HandleFunc("/file", file)
	mux.HandleFunc("/echo", echo)
	mux.HandleFunc("/bytes", sendBytes)
	mux.HandleFunc("/fetch", fetch)
	mux.HandleFunc("/kept", kept)
	mux.HandleFunc("/open-files", openFiles)
	mux.HandleFunc("/print", printLines)
	mux.HandleFunc("/exit", exit)

	listen := func(port string) {
		log.Fatal(http.ListenAndServe(net.JoinHostPort(os.Getenv("BIND"), port), mux))
	}
	if os.Getenv("NO_APP_PORT") == "" {
		go listen("8080")
	}
	if port := os.Getenv("HOOK_PORT"); port != "" {
		go listen(port)
	}
	time.Sleep(24 * time.Hour)
}

func duration(text string) time.Duration {
	d, _ := time.ParseDuration(text)
	return d
}

func number(r *http.Request, name string) int {
	n, _ := strconv.Atoi(r.URL.Query().Get(name))
	return n
}

func peer(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

func (a *app) hook(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if name == "ready" && time.Now().Before(a.readyAt) {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	body, _ := io.ReadAll(r.Body)
	fmt.Printf("hook %s %s\n", name, body)
	behaviour := os.Getenv("HOOK_" + strings.ToUpper(name))
	if behaviour == "hang" {
		time.Sleep(24 * time.Hour)
	}
	if status, err := strconv.Atoi(behaviour); err == nil {
		w.WriteHeader(status)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hooks = append(a.hooks, probe.Hook{Name: name, Body: string(body), Host: r.Host, Peer: peer(r)})
}

func (a *app) state(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests++
	state := probe.State{
		StartID: a.startID, Random: kernelRandom(), Requests: a.requests, Hooks: a.hooks,
		Peer: peer(r), Host: r.Host, Headers: r.Header, Env: map[string]string{}, PID: os.Getpid(), UID: os.Getuid(),
	}
	state.WorkingDir, _ = os.Getwd()
	for _, pair := range os.Environ() {
		key, value, _ := strings.Cut(pair, "=")
		state.Env[key] = value
	}
	_ = json.NewEncoder(w).Encode(state)
}

func kernelRandom() string {
	device, err := os.Open("/dev/urandom")
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	random, _ := io.ReadAll(io.LimitReader(device, 16))
	return fmt.Sprintf("%x", random)
}

func file(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Query().Get("path")
	content, err := io.ReadAll(r.Body)
	if err == nil && r.Method == http.MethodPut {
		err = os.WriteFile(path, content, 0o644)
	} else if err == nil {
		content, err = os.ReadFile(path)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	_, _ = w.Write(content)
}

func echo(w http.ResponseWriter, r *http.Request) {
	time.Sleep(duration(r.URL.Query().Get("delay")))
	hash := sha256.New()
	_, _ = io.Copy(hash, r.Body)
	fmt.Fprintf(w, "%x", hash.Sum(nil))
}

func sendBytes(w http.ResponseWriter, r *http.Request) {
	if promised := r.URL.Query().Get("promise"); promised != "" {
		w.Header().Set("Content-Length", promised)
	}
	chunk := make([]byte, 64<<10)
	for left := number(r, "n"); left > 0; left -= len(chunk) {
		_, _ = w.Write(chunk[:min(left, len(chunk))])
	}
}

func fetch(w http.ResponseWriter, r *http.Request) {
	client := http.Client{Timeout: 20 * time.Second}
	response, err := client.Get(r.URL.Query().Get("url"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer response.Body.Close()
	_, _ = io.Copy(w, response.Body)
}

var connections sync.Map

func kept(w http.ResponseWriter, r *http.Request) {
	address := r.URL.Query().Get("to")
	conn, known := connections.Load(address)
	var err error
	if !known {
		if conn, err = net.Dial("tcp", address); err == nil {
			connections.Store(address, conn)
		}
	}
	if err == nil {
		_, err = io.WriteString(conn.(net.Conn), "HEAD / HTTP/1.1\r\nHost: kept\r\n\r\n")
	}
	if err == nil {
		_, err = conn.(net.Conn).Read(make([]byte, 4096))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}

func openFiles(w http.ResponseWriter, _ *http.Request) {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	fmt.Fprint(w, limit.Max)
}

func printLines(_ http.ResponseWriter, r *http.Request) {
	to := os.Stdout
	if r.URL.Query().Has("stderr") {
		to = os.Stderr
	}
	for i := range number(r, "n") {
		fmt.Fprintln(to, strings.ReplaceAll(r.URL.Query().Get("text"), "%d", strconv.Itoa(i+1)))
	}
}

func exit(w http.ResponseWriter, r *http.Request) {
	const farewell = "goodbye"
	w.Header().Set("Content-Length", strconv.Itoa(len(farewell)))
	fmt.Fprint(w, farewell)
	_ = http.NewResponseController(w).Flush()
	os.Exit(number(r, "code"))
}
