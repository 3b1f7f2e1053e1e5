# Your own data. docs/data.md describes each option.
source: ???         # a folder of images per class, a .npz file or a CSV file
root: null          # the folder in which a relative source lies; null is the working folder
validation: 0.1     # the share of the training split that is held out, unless the source has such a split
test: 0.2           # the share of all examples that is held out, unless the source has such a split
seed: 0             # of those splits
task: null          # classes, binary, multilabel or regression; null infers it from the labels
class_names: null   # the classes in order, the positive one last; null sorts them
shape: null         # of one image or array, such as [3, 32, 32]; null takes it from the data
missing: fill       # fill (with the training median) or refuse
ranges: null        # the raw range of some features, such as {amount: [0, 5000]}; null fits them all

# CSV files only
label: null         # the column to predict, or a list of them; null takes the one called label, target, class or y
features: null      # the columns to use; null takes all but the label and identifiers
ignore: null        # columns to leave out
categorical: null   # columns whose numbers are categories
decimal: null       # "." or ","; null infers it
encoding: null      # null reads UTF-8, UTF-16, UTF-32 and Windows-1252
header: null        # false for a file with none, whose columns are then called 0, 1, 2 and so on
