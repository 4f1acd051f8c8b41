package config

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"
)

// maxShown is how many bytes of a key or value a message repeats.
const maxShown = 100

// nearest returns the candidate of which word is most likely a typo, or "".
func nearest(word string, candidates []string) string {
	if len(word) > maxShown {
		return ""
	}
	word = strings.ToLower(word)
	tolerance := max(2, len(word)/3)
	if len(word) < 4 {
		tolerance = 1
	}
	best, bestDistance := "", math.MaxInt
	for _, candidate := range candidates {
		lower := strings.ToLower(truncate(candidate))
		distance := levenshtein.Distance(word, lower, nil)
		overlaps := min(len(word), len(lower)) >= 3 && (strings.Contains(lower, word) || strings.HasPrefix(word, lower))
		swapped := distance == 2 && sortedLetters(word) == sortedLetters(lower)
		if (distance <= tolerance || overlaps || swapped) && distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

func sortedLetters(word string) string {
	return string(slices.Sorted(slices.Values([]rune(word))))
}

// suggest returns the next step for someone who wrote word in place of one of valid.
func suggest(word string, valid []string) string {
	if near := nearest(word, valid); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	if len(valid) == 0 {
		return "remove it"
	}
	return "use " + quotedList(valid, "or")
}

func quotedList(words []string, conjunction string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = strconv.Quote(truncate(word))
	}
	return sentenceList(quoted, conjunction)
}

// sentenceList returns "a, b or c". Items must not be empty.
func sentenceList[T any](items []T, conjunction string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = fmt.Sprint(item)
	}
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}

func truncate(text string) string {
	if len(text) <= maxShown {
		return text
	}
	return strings.ToValidUTF8(text[:maxShown], "") + "…"
}

// childPath returns the key path of key inside parent, quoted if it would not show.
func childPath(parent, key string) string {
	key = truncate(key)
	if quoted := strconv.Quote(key); key == "" || quoted != `"`+key+`"` {
		key = quoted
	}
	if parent == "" {
		return key
	}
	return parent + "." + key
}
