//go:build linux

package abi

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/sandpit/sandpit/internal/runtime/layers"
)

// PageLists are the pages that a sentry has in use. Those of its disk start at [layers.DiskStart].
type PageLists struct {
	// Shared pages are still read in a layer, so they have not changed. Own ones are in the sentry's files.
	Shared, Own []layers.Range
}

// Encode gives each list as little-endian words: its length, and then the start and end of each range.
func (p PageLists) Encode() (data []byte) {
	for _, list := range [][]layers.Range{p.Shared, p.Own} {
		data = binary.LittleEndian.AppendUint64(data, uint64(len(list)))
		for _, r := range list {
			data = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(data, r.Start), r.End)
		}
	}
	return data
}

// ErrTooManyPages is a list of more than a guest can hold.
var ErrTooManyPages = errors.New("the guest has more pages than its size allows")

// ReadPageLists reads what Encode gave, and fails as soon as the ranges add up to over maxBytes.
func ReadPageLists(r io.Reader, maxBytes uint64) (p PageLists, err error) {
	const leastBytes = 4096
	var words [16]byte
	for _, list := range []*[]layers.Range{&p.Shared, &p.Own} {
		if _, err := io.ReadFull(r, words[:8]); err != nil {
			return p, err
		}
		for range binary.LittleEndian.Uint64(words[:]) {
			if _, err := io.ReadFull(r, words[:]); err != nil {
				return p, err
			}
			next := layers.Range{Start: binary.LittleEndian.Uint64(words[:]), End: binary.LittleEndian.Uint64(words[8:])}
			bytes := max(next.Bytes(), leastBytes)
			if bytes > maxBytes {
				return p, ErrTooManyPages
			}
			*list, maxBytes = append(*list, next), maxBytes-bytes
		}
	}
	return p, nil
}
