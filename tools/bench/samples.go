//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// pause comes before each sample, so that the previous sample's cleanup does not affect it.
const pause = 250 * time.Millisecond

// A step is something to measure. One whose take is nil cannot be measured on this machine.
type step struct {
	name string
	take func(context.Context) (float64, error)
}

// A target bounds one step's median as a multiple of another's.
type target struct {
	of, to  string
	bound   float64
	atLeast bool
}

func atMost(of string, bound float64, to string) target { return target{of: of, to: to, bound: bound} }

func atLeast(of string, bound float64, to string) target {
	return target{of: of, to: to, bound: bound, atLeast: true}
}

// timed returns a step that measures run, in milliseconds.
func timed(run func(context.Context) error) func(context.Context) (float64, error) {
	return func(ctx context.Context) (float64, error) {
		began := time.Now()
		err := run(ctx)
		return since(began), err
	}
}

func since(began time.Time) float64 { return time.Since(began).Seconds() * 1000 }

// when leaves a step out unless it can be taken.
func when(possible bool, s step) step {
	if !possible {
		s.take = nil
	}
	return s
}

// results has the samples of each step, by name.
type results map[string][]float64

// sample takes the steps in turns, so that a busy moment hits them all alike.
func sample(ctx context.Context, title, unit string, rounds int, steps ...step) (results, error) {
	steps = slices.DeleteFunc(steps, func(s step) bool { return s.take == nil })
	r := results{}
	for range rounds {
		for _, s := range steps {
			time.Sleep(pause)
			value, err := s.take(ctx)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
			r.add(s.name, value)
		}
	}
	var names []string
	for _, s := range steps {
		names = append(names, s.name)
	}
	return r, r.print(title, unit, names...)
}

func (r results) add(name string, value float64) { r[name] = append(r[name], value) }

func (r results) median(name string) float64 { return percentile(r[name], 50) }

func (r results) print(title, unit string, names ...string) error {
	table := newTable(title + ", in " + unit + "\tmedian\tp95")
	for _, name := range names {
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\n", name, r.median(name), percentile(r[name], 95))
	}
	return table.Flush()
}

func newTable(heading string) *tabwriter.Writer {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\n"+heading)
	return table
}

// judge prints whether each target is met. It skips those whose steps were not measured.
func (r results) judge(targets ...target) {
	for _, t := range targets {
		if r[t.of] == nil || r[t.to] == nil {
			continue
		}
		ratio, side := r.median(t.of)/r.median(t.to), "at most"
		if t.atLeast {
			side = "at least"
		}
		printVerdict(ratio == t.bound || ratio > t.bound == t.atLeast, fmt.Sprintf("%s ÷ %s = %.3f, %s %.3g", t.of, t.to, ratio, side, t.bound))
	}
}

// judgeSize prints whether a size is within its limit. Unlike a time, it needs no ratio.
func judgeSize(name string, mib, limit float64) {
	printVerdict(mib <= limit, fmt.Sprintf("%s = %.1f MiB, at most %.4g", name, mib, limit))
}

func printVerdict(met bool, text string) {
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	fmt.Printf("  %-6s  %s\n", verdict, text)
}

// percentile is by nearest rank.
func percentile(samples []float64, p int) float64 {
	return slices.Sorted(slices.Values(samples))[(len(samples)*p+99)/100-1]
}
