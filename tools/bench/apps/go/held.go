package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"sync"
	"time"
)

const mib, page, heldFile = 1 << 20, 4096, "/held"

// The benchmark sends one request at a time.
var (
	held []byte
	// noise can be neither compressed nor taken for empty pages.
	noise = rand.NewChaCha8([32]byte{})
	block = make([]byte, mib)
)

// actions are asked for as /NAME/NUMBER.
var actions = map[string]func(n int) error{
	"/hold":    hold,
	"/store":   store,
	"/change":  change,
	"/scatter": scatter,
	"/rewrite": rewrite,
}

// act replies with the milliseconds that the action took.
func act(w io.Writer, request string) error {
	action := actions[path.Dir(request)]
	n, err := strconv.Atoi(path.Base(request))
	if action == nil || err != nil {
		return errors.New("no such action")
	}
	began := time.Now()
	if err := action(n); err != nil {
		return err
	}
	_, err = fmt.Fprint(w, time.Since(began).Seconds()*1000)
	return err
}

// hold fills n MiB of memory.
func hold(n int) error {
	held = make([]byte, n*mib)
	_, err := noise.Read(held)
	return err
}

// store fills a file of n MiB.
func store(n int) error {
	file, err := os.Create(heldFile)
	if err != nil {
		return err
	}
	for ; n > 0 && err == nil; n-- {
		_, _ = noise.Read(block) // it cannot fail
		_, err = file.Write(block)
	}
	return errors.Join(err, file.Close())
}

// change overwrites one MiB of the memory and one of the file, at places that the seed chooses.
func change(seed int) error {
	file, err := os.OpenFile(heldFile, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	places := rand.New(rand.NewPCG(uint64(seed), 0))
	changed := held[places.IntN(len(held)/mib)*mib:][:mib]
	_, _ = noise.Read(changed) // it cannot fail
	_, err = file.WriteAt(changed, places.Int64N(size/mib)*mib)
	return err
}

// firstScattered differs from clone to clone, or sandpit would learn the pages and copy them in advance.
var firstScattered = sync.OnceValue(func() int { return int(time.Now().UnixMicro()) % (len(held) / page) })

// scatter writes to n pages, which are evenly spread and the same each time.
func scatter(n int) error {
	pages := len(held) / page
	for i := range n {
		held[(firstScattered()+pages*i/n)%pages*page]++
	}
	return nil
}

// rewrite sets every byte of the memory.
func rewrite(value int) error {
	for i := range page {
		held[i] = byte(value)
	}
	for i := page; i < len(held); i += page {
		copy(held[i:], held[:page])
	}
	return nil
}
