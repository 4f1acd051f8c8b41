// Command app runs inside the guests of tests. Package ledger describes it.
package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/sandpit/sandpit/e2e/fleet/ledger"
)

const file = "/ledger"

// client keeps no connection, since a snapshot cuts them.
var client = &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

type app struct {
	mu    sync.Mutex
	id    string
	chain ledger.Chain
}

func main() {
	if len(os.Args) > 1 {
		awaitFile(os.Args[1])
		return
	}
	a := &app{}
	http.HandleFunc("POST /aws/lambda-microvms/runtime/v1/ready", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("POST /aws/lambda-microvms/runtime/v1/{name}", a.hook)
	http.HandleFunc("POST /write", func(w http.ResponseWriter, r *http.Request) {
		note, _ := io.ReadAll(r.Body)
		_, _ = w.Write(a.add(ledger.Write, "", string(note)))
	})
	http.HandleFunc("POST /call", func(w http.ResponseWriter, _ *http.Request) {
		if err := tell("/call", nil); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	})
	http.HandleFunc("POST /beacon", func(http.ResponseWriter, *http.Request) {
		go func() {
			for range time.Tick(20 * time.Millisecond) {
				_ = tell("/call", nil)
			}
		}()
	})
	log.Fatal(http.ListenAndServe(":8080", nil))
}

func awaitFile(path string) {
	fmt.Println("waiting")
	for range time.Tick(50 * time.Millisecond) {
		if content, err := os.ReadFile(path); err == nil {
			fmt.Printf("%s\n", content)
			return
		}
	}
}

// hook tells the witness before it answers, so that a guest which is then killed has been seen.
func (a *app) hook(_ http.ResponseWriter, r *http.Request) {
	var run struct{ MicrovmID, RunHookPayload string }
	_ = json.NewDecoder(r.Body).Decode(&run) // the other hooks have no body
	chain := a.add(ledger.Kind(r.PathValue("name")), run.MicrovmID, run.RunHookPayload)
	if tell("/chain", chain) != nil {
		go func() {
			for tell("/chain", chain) != nil {
				time.Sleep(250 * time.Millisecond)
			}
		}()
	}
}

// add returns the chain's JSON.
func (a *app) add(kind ledger.Kind, id, note string) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	if kind == ledger.Run {
		a.id = id
	}
	onDisk, _ := os.ReadFile(file) // there is none before the first step
	step := ledger.Step{Link: newLink(), Kind: kind, ID: a.id, Note: note, At: time.Now(), OnDisk: string(onDisk)}
	if err := os.WriteFile(file, []byte(step.Link), 0o644); err != nil {
		log.Fatal(err)
	}
	a.chain = append(a.chain, step)
	chain, _ := json.Marshal(a.chain) // a plain struct
	return chain
}

// newLink asks the kernel, since a generator in this process would be copied with it.
func newLink() string {
	link := make([]byte, 8)
	device, err := os.Open("/dev/urandom")
	if err == nil {
		defer device.Close()
		_, err = io.ReadFull(device, link)
	}
	if err != nil {
		log.Fatal(err)
	}
	return hex.EncodeToString(link)
}

func tell(path string, body []byte) error {
	response, err := client.Post(os.Getenv("WITNESS")+path, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the status was %s", response.Status)
	}
	return nil
}
