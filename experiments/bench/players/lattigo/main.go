// Lattigo's bootstrap at N = 2^16, on all slots and under a dense secret, as a player (see protocol.py).
package main

import (
	"bufio"
	"encoding/json"
	"log"
	"math"
	"math/rand"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

type figures = map[string]any

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func peakBytes() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Maxrss * 1024
}

func repeated(bits, count int) (list []int) {
	for range count {
		list = append(list, bits)
	}
	return list
}

// setUp gives its figures, and the function that plays a round.
func setUp() (figures, func() figures) {
	start := time.Now()
	logN, dense := 16, ring.Ternary{P: 2.0 / 3}
	// Ten levels are left after the bootstrap, as in Orion's ResNet-20.
	outer, err := ckks.NewParametersFromLiteral(ckks.ParametersLiteral{
		LogN: logN, LogQ: append([]int{55}, repeated(40, 10)...), LogP: repeated(61, 3), LogDefaultScale: 40, Xs: dense,
	})
	check(err)
	inner, err := bootstrapping.NewParametersFromLiteral(
		outer, bootstrapping.ParametersLiteral{LogN: &logN, LogP: repeated(61, 7), Xs: dense},
	)
	check(err)
	secret := rlwe.NewKeyGenerator(outer).GenSecretKeyNew()
	keys, _, err := inner.GenEvaluationKeys(secret)
	check(err)
	evaluator, err := bootstrapping.NewEvaluator(inner, keys)
	check(err)
	facts := figures{"setup_s": time.Since(start).Seconds(), "key_bytes": keys.BinarySize()}
	encoder, plaintext := ckks.NewEncoder(outer), ckks.NewPlaintext(outer, 0)

	return facts, func() figures {
		given, found := make([]complex128, outer.MaxSlots()), make([]complex128, outer.MaxSlots())
		for slot := range given {
			given[slot] = complex(2*rand.Float64()-1, 2*rand.Float64()-1)
		}
		check(encoder.Encode(given, plaintext))
		ciphertext, err := rlwe.NewEncryptor(outer, secret).EncryptNew(plaintext)
		check(err)
		runtime.GC() // so that no round pays for the garbage of the set-up
		start := time.Now()
		ciphertext, err = evaluator.Bootstrap(ciphertext)
		check(err)
		seconds, squares, worst := time.Since(start).Seconds(), 0.0, 0.0
		check(encoder.Decode(rlwe.NewDecryptor(outer, secret).DecryptNew(ciphertext), found))
		for slot := range given {
			for _, part := range []float64{real(found[slot] - given[slot]), imag(found[slot] - given[slot])} {
				squares, worst = squares+part*part, max(worst, math.Abs(part))
			}
		}
		return figures{
			"server_s": seconds, "bits": -math.Log2(squares/float64(2*len(given))) / 2, "worst_bits": -math.Log2(worst),
		}
	}
}

func main() {
	var round func() figures
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		var answer figures
		switch commands.Text() {
		case "set_up":
			answer, round = setUp()
		case "round":
			answer = round()
		default:
			answer = figures{"process_bytes": peakBytes()}
		}
		check(json.NewEncoder(os.Stdout).Encode(answer))
	}
}
