package pressure

import (
	"slices"
	"testing"
)

func TestWhoIsEndedForTheDisk(t *testing.T) {
	const nobody = -1
	// A look has, in MiB, what is free and what each guest holds. The first is how they start.
	type look struct {
		free int64
		held []int64
	}
	for name, c := range map[string]struct {
		looks  []look
		halted []int
		want   int
	}{
		"a writer above the reserve":       {looks: []look{{9000, []int64{0}}, {1000, []int64{8000}}}, want: nobody},
		"a writer in the reserve":          {looks: []look{{9000, []int64{300, 0}}, {800, []int64{300, 8200}}}, want: 1},
		"a slow writer in the reserve":     {looks: []look{{800, []int64{8000}}, {790, []int64{8010}}, {780, []int64{8020}}}, want: 0},
		"the reserve of a large disk":      {looks: []look{{32000, []int64{0}}, {2100, []int64{29900}}}, want: nobody},
		"a disk that was nearly full":      {looks: []look{{700, []int64{0}}, {100, []int64{600}}}, want: nobody},
		"a writer that then fills it":      {looks: []look{{700, []int64{0}}, {50, []int64{650}}}, want: 0},
		"small guests":                     {looks: []look{{400, []int64{0, 0}}, {0, []int64{200, 200}}}, want: nobody},
		"a disk that something else fills": {looks: []look{{9000, []int64{0}}, {5000, []int64{4000}}, {0, []int64{4001}}}, want: nobody},
		"a write just before that":         {looks: []look{{9000, []int64{0}}, {5000, []int64{4000}}, {0, []int64{4500}}}, want: nobody},
		"a writer after that":              {looks: []look{{5000, []int64{20000}}, {5000, []int64{20000}}, {1500, []int64{20000}}, {0, []int64{21500}}}, want: 0},
		"a resume that takes the reserve":  {looks: []look{{100, []int64{4000}}, {100, []int64{4000}}}, want: nobody},
		"a guest that is being saved":      {looks: []look{{9000, []int64{300, 0}}, {0, []int64{300, 5000}}}, halted: []int{1}, want: nobody},
		"a writer beside one being saved":  {looks: []look{{3000, []int64{5000, 0}}, {0, []int64{5000, 3000}}}, halted: []int{0}, want: 1},
		"an end that would not help":       {looks: []look{{900, []int64{30000, 0}}, {600, []int64{30000, 300}}}, halted: []int{0}, want: nobody},
		"an end that doubles what is free": {looks: []look{{900, []int64{30000, 0}}, {400, []int64{30000, 500}}}, halted: []int{0}, want: 1},
		"a writer that first makes room":   {looks: []look{{0, []int64{4000}}, {100, []int64{3900}}, {0, []int64{4000}}}, want: 0},
	} {
		var layers []*watchedLayer
		for i, held := range c.looks[0].held {
			layers = append(layers, &watchedLayer{Layer: Layer{Halted: func() bool { return slices.Contains(c.halted, i) }}, baseline: held << 20})
		}
		var killer DiskKiller
		var victim *watchedLayer
		for _, look := range c.looks[1:] {
			if victim != nil {
				t.Errorf("%s: a guest is ended too soon", name)
			}
			for i, held := range look.held {
				layers[i].bytes = held << 20
			}
			victim, _ = killer.chooseVictim(space{size: 500 << 30, free: look.free << 20}, layers)
		}
		if got := slices.Index(layers, victim); got != c.want {
			t.Errorf("%s: guest %d is ended, want %d", name, got, c.want)
		}
	}
}
