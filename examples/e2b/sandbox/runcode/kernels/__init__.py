"""The programs that run cells. ../kernel.py has their protocol."""

# Cells that load and use what most first cells need. The last one forgets the others.
WARM_UP = [
    """
import matplotlib
matplotlib.use("module://matplotlib_inline.backend_inline")
import io, matplotlib.pyplot as plt, pandas as pd
frame = pd.read_csv(io.StringIO("name,value\\na,1\\nb,2.5"))
frame.groupby("name").value.sum().plot.bar(title="Title")
plt.show()
plt.plot(frame.value)
print(frame.describe())
frame
""",
    """
get_ipython().reset()
get_ipython().execution_count = 0
__import__("gc").freeze()  # a collection would copy pages that clones can share
""",
]
