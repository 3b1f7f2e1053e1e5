// Prints, as JSON, the processor time of Lattigo's bootstrap at N = 2^16, on all slots and under a dense secret.
package main

import (
	"encoding/json"
	"log"
	"math"
	"math/rand"
	"os"
	"syscall"

	"github.com/tuneinsight/lattigo/v6/circuits/ckks/bootstrapping"
	"github.com/tuneinsight/lattigo/v6/core/rlwe"
	"github.com/tuneinsight/lattigo/v6/ring"
	"github.com/tuneinsight/lattigo/v6/schemes/ckks"
)

const rounds = 2

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func processorSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) * 1e-9
}

func repeated(bits, count int) (list []int) {
	for range count {
		list = append(list, bits)
	}
	return list
}

func main() {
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

	given, found := make([]float64, outer.MaxSlots()), make([]float64, outer.MaxSlots())
	for slot := range given {
		given[slot] = 2*rand.Float64() - 1
	}
	encoder, plaintext := ckks.NewEncoder(outer), ckks.NewPlaintext(outer, 0)
	check(encoder.Encode(given, plaintext))
	seconds, worst := []float64{}, 0.0
	for range rounds {
		ciphertext, err := rlwe.NewEncryptor(outer, secret).EncryptNew(plaintext)
		check(err)
		start := processorSeconds()
		ciphertext, err = evaluator.Bootstrap(ciphertext)
		check(err)
		seconds = append(seconds, processorSeconds()-start)
		check(encoder.Decode(rlwe.NewDecryptor(outer, secret).DecryptNew(ciphertext), found))
		for slot := range given {
			worst = max(worst, math.Abs(found[slot]-given[slot]))
		}
	}
	check(json.NewEncoder(os.Stdout).Encode(map[string]any{
		"seconds": seconds, "worst_error_bits": -math.Log2(worst), "key_bytes": keys.BinarySize(),
	}))
}
