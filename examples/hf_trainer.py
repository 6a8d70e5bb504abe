"""The Hugging Face Trainer, with a mixin that lets it take pipes. Run it again to resume.

python examples/hf_trainer.py --out runs/trainer
"""

from next_movie import run
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from torch_ragged.trainers import PipeTrainerMixin


class PipeTrainer(PipeTrainerMixin, Trainer):
    pass


def train(model, pipe, epochs, out):
    arguments = TrainingArguments(
        str(out),
        num_train_epochs=epochs,
        learning_rate=0.01,
        logging_steps=5,
        save_steps=5,
        save_total_limit=1,
    )
    trainer = PipeTrainer(model, arguments, train_dataset=pipe)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(out))


if __name__ == "__main__":
    run(train, __doc__)
